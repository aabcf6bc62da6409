"""An MCP server for runs to use, over stdio or streamable HTTP. It has no SDK, so that it starts at once.

What it does shows in its folder: `calls.log` has every call as it arrives, and `writes.log` every change that was made.
A tool that is given `before` or `after` waits at that point until `release(name)`.
"""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

READ = {"readOnlyHint": True}
WRITE = {"readOnlyHint": False, "destructiveHint": False}
DESTRUCTIVE = {"readOnlyHint": False, "destructiveHint": True}
LONG_NAME = "reports.quarterly." + "very_long_" * 9 + "name"
TEXT = {"type": "string"}


def taking(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


PAUSING = taking(text=TEXT, before=TEXT, after=TEXT)
TOOLS = {
    "read": (READ, PAUSING),  # answers with its text
    "failing_read": (READ, taking()),
    "big": (READ, taking(["size"], size={"type": "integer"})),
    "env": (READ, taking(name=TEXT | {"default": "a-key-in-a-default"})),
    "write": (WRITE, PAUSING),
    "destroy": (DESTRUCTIVE, PAUSING),
    "unannotated": (None, PAUSING),
    "hang": (READ, taking()),
    "die": (READ, taking()),
    "die_writing": (WRITE, PAUSING),
    "rubbish": (READ, taking()),
    "spawn": (READ, taking()),  # answers with the pids of itself, a child and a grandchild
    # These answer with the arguments that reached them.
    "root_ref": (READ, {"type": "object", "$ref": "#/$defs/Query", "$defs": {"Query": taking(["text"], text=TEXT)}}),
    "one_of": (
        READ,
        {"type": "object", "oneOf": [taking(["id"], id={"type": "integer"}), taking(["name"], name=TEXT)]},
    ),
    "own_rationale": (READ, taking(["rationale"], rationale={"type": "integer"})),
    "free_form": (READ, taking(["fields"], fields={"type": "object"})),
    LONG_NAME: (READ, taking(text=TEXT)),
}


class Connector:
    """The test's side. Each process that is started from `toml` or `served` shares this folder."""

    def __init__(self, folder):
        self.folder = folder
        self.command = [sys.executable, "-IS", __file__, str(folder)]

    def toml(self, name="crm", url=None):
        """The `[connectors.NAME]` table. More of its keys may follow."""
        local = f"command = {json.dumps(self.command[0])}\nargs = {json.dumps(self.command[1:])}"
        return f"\n[connectors.{name}]\n" + (f'url = "{url}"' if url else local) + "\n"

    @contextmanager
    def served(self, port=0):
        """Serve over HTTP, and yield the URL."""
        with subprocess.Popen([*self.command, str(port)], stdout=subprocess.PIPE, text=True, env={}) as process:
            try:
                yield process.stdout.readline().strip()
            finally:
                process.kill()

    @property
    def calls(self):
        """Of (tool, arguments)."""
        return [tuple(entry) for entry in self._entries("calls.log")]

    @property
    def writes(self):
        """The text of each change."""
        return self._entries("writes.log")

    @property
    def pids(self):
        """One for each start."""
        return self._entries("starts.log")

    def release(self, name):
        (self.folder / f"{name}.released").touch()

    def _entries(self, name):
        log = self.folder / name
        return [json.loads(line) for line in log.read_text().split("\n")[:-1]] if log.exists() else []


def note(name, entry):
    with Path(name).open("ab", buffering=0) as log:
        log.write(json.dumps(entry).encode() + b"\n")


def pause(name):
    while name and not Path(f"{name}.released").exists():
        time.sleep(0.005)


def perform(tool, arguments):
    match tool:
        case "read":
            return arguments.get("text", "Nothing new.")
        case "failing_read":
            return "The source is down."
        case "big":
            return "x" * arguments["size"]
        case "env":
            return json.dumps(dict(os.environ))
        case "write" | "destroy" | "unannotated":
            note("writes.log", arguments.get("text", ""))
            return "Written."
        case "hang":
            threading.Event().wait()
        case "die":
            os._exit(3)
        case "die_writing":
            note("writes.log", arguments.get("text", ""))
            os._exit(3)
        case "rubbish":
            os.write(1, b"This is not JSON \xff\n")
            return "Said after the rubbish."
        case "spawn":
            child = subprocess.Popen(["/bin/sh", "-c", "sleep 300 & echo $!; wait"], stdout=subprocess.PIPE)
            return json.dumps([os.getpid(), child.pid, int(child.stdout.readline())])
    return json.dumps(arguments)


def call(tool, arguments):
    note("calls.log", [tool, arguments])
    pause(arguments.get("before"))
    text = perform(tool, arguments)
    pause(arguments.get("after"))
    return {"content": [{"type": "text", "text": text}], "isError": tool == "failing_read"}


def describe(name, hints, schema):
    described = {"name": name, "description": f"The test tool {name}.", "inputSchema": schema}
    return described | ({"annotations": hints} if hints else {})


def answer(message):
    """Empty for a notification."""
    if "id" not in message:
        return b""
    match message["method"]:
        case "initialize":
            about = {"serverInfo": {"name": "test", "version": "1"}, "capabilities": {"tools": {}}}
            reply = {"result": {"protocolVersion": "2025-06-18", **about}}
        case "ping":
            reply = {"result": {}}
        case "tools/list":
            reply = {"result": {"tools": [describe(name, *details) for name, details in TOOLS.items()]}}
        case "tools/call":
            reply = {"result": call(message["params"]["name"], message["params"].get("arguments") or {})}
        case _:
            reply = {"error": {"code": -32601, "message": "Method not found"}}
    return json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}).encode() + b"\n"


def serve_stdio():
    writing = threading.Lock()

    def handle(line):
        reply = answer(json.loads(line))
        with writing:
            sys.stdout.buffer.write(reply)
            sys.stdout.buffer.flush()

    for line in sys.stdin.buffer:
        threading.Thread(target=handle, args=(line,), daemon=True).start()


def serve_http(port):
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            reply = answer(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.respond(200 if reply else 202, reply)

        def do_GET(self):
            self.respond(405, b"")

        def respond(self, status, body):
            self.send_response_only(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    print(f"http://127.0.0.1:{server.server_port}/mcp", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    note("starts.log", os.getpid())
    if sys.argv[2:]:
        serve_http(int(sys.argv[2]))
    else:
        serve_stdio()

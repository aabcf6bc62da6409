"""An MCP server for runs to use, over stdio or streamable HTTP. It has no SDK, so that it starts at once.

What it does shows in its folder: `calls.log` has every call as it arrives, and `writes.log` every change that was made.
A tool that is given `before` or `after` waits at that point until `release(name)`.

After the folder may come a port, or habits: `banner`, `oldest` (the first revision of the protocol), `strict` (exits on
anything before the handshake) and `endless` (paging).
"""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

READ = {"readOnlyHint": True}
WRITE = {"readOnlyHint": False, "destructiveHint": False}
DESTRUCTIVE = {"readOnlyHint": False, "destructiveHint": True}
LONG_NAME = "reports.quarterly." + "very_long_" * 9 + "name"
TEXT = {"type": "string"}
PAGE = 10
WRITING = threading.Lock()


def taking(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


PAUSING = taking(text=TEXT, before=TEXT, after=TEXT)
TOOLS = {
    "read": (READ, PAUSING),  # answers with its text
    "failing_read": (READ, taking()),
    "big": (READ | {"destructiveHint": True}, taking(["size"], size={"type": "integer"})),
    "env": (READ, taking(name=TEXT | {"default": "a-key-in-a-default"})),
    "write": (WRITE, PAUSING),
    "destroy": (DESTRUCTIVE, PAUSING),
    "unannotated": (None, PAUSING),
    "wipe": ({"readOnlyHint": False}, PAUSING),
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
        case "write" | "destroy" | "unannotated" | "wipe":
            note("writes.log", arguments.get("text", ""))
            return "Written."
        case "hang":
            threading.Event().wait()
        case "die":
            print("out of memory", file=sys.stderr, flush=True)
            os._exit(3)
        case "die_writing":
            note("writes.log", arguments.get("text", ""))
            os._exit(3)
        case "rubbish":
            send(b"This is not JSON \xff\n")
            return "Said after the rubbish."
        case "spawn":
            child = subprocess.Popen(["/bin/sh", "-c", "sleep 300 & echo $!; wait"], stdout=subprocess.PIPE)
            return json.dumps([os.getpid(), child.pid, int(child.stdout.readline())])
    return json.dumps(arguments)


def call(tool, arguments):
    """The answer's members, in the order in which they are sent. Arguments that no schema lists make it misbehave."""
    note("calls.log", [tool, arguments])
    match arguments:
        case {"answer": members}:
            return members
        case {"log": words}:
            print(words, file=sys.stderr, flush=True)
        case {"hints": hints}:
            TOOLS.update({name: (each, taking()) for name, each in hints.items()})
            send(encode(method="notifications/tools/list_changed"))
    pause(arguments.get("before"))
    text = perform(tool, arguments)
    pause(arguments.get("after"))
    return {"result": {"content": [{"type": "text", "text": text}], "isError": tool == "failing_read"}}


def describe(name, hints, schema):
    described = {"name": name, "description": f"The test tool {name}.", "inputSchema": schema}
    return described | ({"annotations": hints} if hints else {})


def list_tools(start):
    page = {"tools": [describe(name, *details) for name, details in TOOLS.items()][start : start + PAGE]}
    if "endless" in sys.argv:
        return page | {"nextCursor": "0"}
    return page | ({"nextCursor": str(start + PAGE)} if start + PAGE < len(TOOLS) else {})


def encode(**members):
    return json.dumps({"jsonrpc": "2.0", **members}).encode() + b"\n"


def answer(message):
    """Empty for a notification."""
    method, params = message["method"], message.get("params") or {}
    if method == "tools/call":
        arguments = params.get("arguments") or {}
        members = call(params["name"], arguments)
        line = encode(**members, id=message["id"]) if arguments.get("id_last") else encode(id=message["id"], **members)
        return line.replace(b'"content"', b"content") if arguments.get("garble") else line
    note("methods.log", method)
    if "id" not in message:
        return b""
    match method:
        case "initialize":
            about = {"serverInfo": {"name": "test", "version": "1"}, "capabilities": {"tools": {"listChanged": True}}}
            members = {"result": {"protocolVersion": "2024-11-05" if "oldest" in sys.argv else "2025-06-18", **about}}
        case "ping":
            members = {"result": {}}
        case "tools/list":
            members = {"result": list_tools(int(params.get("cursor") or 0))}
        case _ if "strict" in sys.argv:
            os._exit(1)
        case _:
            members = {"error": {"code": -32601, "message": "Method not found"}}
    return encode(id=message["id"], **members)


def send(line):
    with WRITING:
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()


def serve_stdio():
    if "banner" in sys.argv:
        send(b"Welcome to the test connector!\n")
    for line in sys.stdin.buffer:
        threading.Thread(target=lambda line=line: send(answer(json.loads(line))), daemon=True).start()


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
    if sys.argv[-1].isdigit():
        serve_http(int(sys.argv[-1]))
    else:
        serve_stdio()

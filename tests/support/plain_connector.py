"""A connector of the handshake era, written without an SDK so that it starts fast and can misbehave.

Its arguments are habits: `banner`, `strict` (exits on anything before the handshake) and `endless` (paging).
It notes each start and call in the file `journal` of its working folder.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

HABITS = sys.argv[1:]
HINTS = {
    "look": {"readOnlyHint": True, "destructiveHint": True},
    "add": {"readOnlyHint": False, "destructiveHint": False},
    "wipe": {"readOnlyHint": False},
    "bare.tool": None,
}
held = []


def note(line):
    with Path("journal").open("a") as journal:
        journal.write(f"{line}\n")


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def call(request, arguments):
    match arguments:
        case {"do": "identify"}:
            send(id=request, result=text(json.dumps({"pid": os.getpid(), "env": dict(os.environ)})))
        case {"do": "spawn"}:
            send(id=request, result=text(str(subprocess.Popen(["sleep", "60"]).pid)))
        case {"do": "hold"}:
            held.append(request)
        case {"do": "release"}:
            for waiting in (*held, request):
                send(id=waiting, result=text("released"))
        case {"do": "die"}:
            sys.exit("out of memory")
        case {"do": "refuse"}:
            send(id=request, error={"code": -32000, "message": "no such branch"})
        case {"do": "abandon"}:
            send(id=request, error={"code": -32000, "message": "Connection closed"})
        case {"do": "garble"}:
            print(f'{{"jsonrpc": "2.0", "id": {request}, "result": {{"content": NaNa}}}}', flush=True)
        case {"say": words}:
            print(words, file=sys.stderr, flush=True)
            send(id=request, result=text("said"))
        case {"hints": hints}:
            HINTS.update(hints)
            send(method="notifications/tools/list_changed")
            send(id=request, result=text("changed"))
        case {"size": size, "id_last": True}:
            send(result=text("x" * size), id=request)
        case {"size": size}:
            send(id=request, result=text("x" * size))
        case {"result": result}:
            send(id=request, result=result)


def list_tools(request, cursor):
    start = int(cursor or 0)
    names = list(HINTS)[start : start + 2]
    page = {"tools": [{"name": name, "inputSchema": {"type": "object"}, "annotations": HINTS[name]} for name in names]}
    if "endless" in HABITS:
        page["nextCursor"] = "2"
    elif start + 2 < len(HINTS):
        page["nextCursor"] = str(start + 2)
    send(id=request, result=page)


def main():
    note("start")
    if "banner" in HABITS:
        print("Welcome to the plain connector!", flush=True)
    for line in sys.stdin:
        message = json.loads(line)
        request, method, params = message.get("id"), message["method"], message.get("params", {})
        note(method)
        if method == "initialize":
            about = {"serverInfo": {"name": "plain", "version": "1"}, "capabilities": {"tools": {"listChanged": True}}}
            send(id=request, result={"protocolVersion": "2024-11-05", **about})
        elif method == "tools/list":
            list_tools(request, params.get("cursor"))
        elif method == "tools/call":
            call(request, params["arguments"])
        elif request is not None and "strict" in HABITS:
            sys.exit("expected initialize")
        elif request is not None:
            send(id=request, error={"code": -32601, "message": "Method not found"})


if __name__ == "__main__":
    main()

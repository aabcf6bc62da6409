"""`watchbill stdio`: carries MCP between an assistant and the daemon, and hides the daemon's restarts.

No run lives here, since assistants start and kill this process at will. Its imports are as few as `server.local`'s.
"""

import json
import os
import select
import sys
import time
from _socket import socket

from server.local import LINE_LIMIT, REQUEST_TOKEN, DaemonError, NotRunning, encode, greet, require_same_version

Id = int | str

RESTART_PATIENCE = 10.0  # how long unanswered requests wait for a daemon that someone else restarts
RETRY = 0.05
LINGER = 1.5  # after the end of input, for answers to requests that were piped in
MOST_SENDS = 5  # a request that ends its connection every time must not circle for ever
HANDSHAKE_ID = "watchbill-handshake"
PARSE_ERROR, INVALID_REQUEST, INTERNAL_ERROR = -32700, -32600, -32603
STOPPED = (
    "Watchbill's daemon stopped before it answered, so this request may or may not have taken effect. A run that it "
    "had accepted is kept and goes on: look with list_runs, which starts the daemon again, before you repeat it."
)


class Lines:
    """Cuts a stream of bytes into lines."""

    def __init__(self) -> None:
        self._begun: list[bytes] = []

    def feed(self, data: bytes) -> list[bytes]:
        *whole, rest = data.split(b"\n")
        if whole:
            whole[0] = b"".join((*self._begun, whole[0]))
            self._begun.clear()
        self._begun.append(rest)
        return whole


class Request:
    """One that has no answer yet."""

    def __init__(self, method: object, line: bytes) -> None:
        self.method = method
        self.line = line
        self.sends = 0


class Bridge:
    def __init__(self, config: str) -> None:
        self._config = config
        self._daemon: socket | None = None
        self._replies = Lines()
        self._unanswered: dict[Id, Request] = {}
        self._handshake = b""  # what tells a new daemon that a legacy session has begun
        self._lost_at = 0.0

    def run(self) -> None:
        requests = Lines()
        while True:
            if self._wait(for_input=True):
                data = os.read(0, 1 << 20)
                for line in requests.feed(data or b"\n"):
                    self._from_assistant(line)
                if not data:
                    break
        deadline = time.monotonic() + LINGER
        while self._unanswered and time.monotonic() < deadline:
            self._wait(for_input=False)

    def _wait(self, for_input: bool) -> bool:
        """Attend to the daemon, and say whether the assistant has written something."""
        if self._daemon is None and self._unanswered:
            self._connect(start=False)
        sources: list[int | socket] = [0] if for_input else []
        if self._daemon is not None:
            sources.append(self._daemon)
        settled = for_input and (self._daemon is not None or not self._unanswered)
        ready = select.select(sources, [], [], None if settled else RETRY)[0]
        if self._daemon is not None and self._daemon in ready:
            self._from_daemon(self._daemon)
        return 0 in ready

    def _from_assistant(self, line: bytes) -> None:
        if not line.strip():
            return None
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            return _fail(None, PARSE_ERROR, "The line is not valid JSON.")
        if not isinstance(message, dict) or not isinstance(message.get("id", 0), Id):
            return _fail(None, INVALID_REQUEST, "Send one JSON-RPC object a line, with a string or an integer as id.")
        method, params = message.get("method"), message.get("params")
        params = params if isinstance(params, dict) else {}
        if "id" not in message or method is None:
            if method == "notifications/cancelled" and isinstance(params.get("requestId"), Id):
                self._unanswered.pop(params["requestId"], None)
            return self._send(encode(message))
        if method == "tools/call" and isinstance(meta := params.get("_meta") or {}, dict):
            # Stored with the change that the call makes, so that sending it again changes nothing.
            params["_meta"] = {**meta, REQUEST_TOKEN: os.urandom(12).hex()}
        request = Request(method, encode(message))
        if len(request.line) > LINE_LIMIT:
            return _fail(message["id"], INVALID_REQUEST, f"The request is over the limit of {LINE_LIMIT >> 20} MB.")
        self._unanswered[message["id"]] = request
        self._send_request(request)
        if self._daemon is None:
            self._connect(start=True)
        return None

    def _from_daemon(self, daemon: socket) -> None:
        try:
            data = daemon.recv(1 << 18)
        except OSError:  # a reset: the daemon went without reading what was last sent, so that request is still new
            self._hang_up()
            if self._unanswered:
                self._connect(start=True)
            return
        if not data:
            self._hang_up()
        for line in self._replies.feed(data):
            message = json.loads(line)
            if "method" not in message:
                if message.get("id") == HANDSHAKE_ID:
                    continue
                request = self._unanswered.pop(message.get("id"), None)
                if request and request.method == "initialize" and "result" in message:
                    self._handshake = encode({**json.loads(request.line), "id": HANDSHAKE_ID})
                    self._handshake += encode({"jsonrpc": "2.0", "method": "notifications/initialized"})
            _write(line + b"\n")

    def _connect(self, start: bool) -> None:
        """Only a new request may `start` a daemon: one that a person has stopped stays stopped."""
        try:
            self._daemon, version = greet(self._config, start, "mcp")
            require_same_version(version)
        except DaemonError as error:
            if start or not isinstance(error, NotRunning):
                self._hang_up()
                print(error, file=sys.stderr)
                self._give_up(list(self._unanswered), str(error))
            elif time.monotonic() - self._lost_at > RESTART_PATIENCE:
                self._give_up(list(self._unanswered), STOPPED)
            return
        self._give_up([id for id, request in self._unanswered.items() if request.sends >= MOST_SENDS], STOPPED)
        self._send(self._handshake)
        for request in self._unanswered.values():
            self._send_request(request)

    def _send_request(self, request: Request) -> None:
        request.sends += self._daemon is not None
        self._send(request.line)

    def _send(self, data: bytes) -> None:
        if self._daemon is not None and data:
            try:
                self._daemon.sendall(data)
            except OSError:
                self._hang_up()

    def _hang_up(self) -> None:
        if self._daemon is not None:
            self._daemon.close()
        self._daemon, self._replies, self._lost_at = None, Lines(), time.monotonic()

    def _give_up(self, ids: list[Id], reason: str) -> None:
        for id in ids:
            if self._unanswered.pop(id).method == "tools/call":  # as a tool error, which the model gets to read
                result = {"resultType": "complete", "isError": True, "content": [{"type": "text", "text": reason}]}
                _write(encode({"jsonrpc": "2.0", "id": id, "result": result}))
            else:
                _fail(id, INTERNAL_ERROR, reason)


def _fail(id: Id | None, code: int, message: str) -> None:
    _write(encode({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}))


def _write(data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(1, rest) :]


def run(config: str) -> int:
    os.set_blocking(1, True)  # Node hands its children sockets that may not block
    if os.isatty(0):
        print("This command speaks MCP, for an assistant to start. `watchbill connect` sets one up.", file=sys.stderr)
    try:  # noqa: SIM105 (contextlib would be one more import)
        Bridge(config).run()
    except (BrokenPipeError, ConnectionResetError, KeyboardInterrupt):
        pass  # the assistant has left
    return 0

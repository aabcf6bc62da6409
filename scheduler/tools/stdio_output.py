"""What a connector's program prints: messages on standard output, and lines for the log on standard error."""

import asyncio
import json
import logging
import math
import re
import time
from contextlib import suppress

import anyio
import mcp_types as types
from anyio.streams.memory import MemoryObjectSendStream
from mcp.shared.message import SessionMessage

from scheduler.pipes import Tail
from scheduler.tools.wire import MAX_MESSAGE_BYTES, TOO_LARGE

log = logging.getLogger(__name__)

Inbox = MemoryObjectSendStream[SessionMessage | Exception]

_QUOTED_BYTES = 1500
_STRAY_BYTES = 100_000  # of output that is not MCP, in a row. A banner is common; this much is another program
_LOGGED_BYTES_A_MINUTE = 100_000
_EDGE_BYTES = 200
# Enough to tell which request an unreadable line answers: servers put the id before the result or after it.
_ID_FIRST = re.compile(rb'\s*\{[^{\[]*"id"\s*:\s*(\d+)[^{\[]*"(?:result|error)"')
_ID_LAST = re.compile(rb'"id"\s*:\s*(\d+)\s*(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*$')
_UNUSED = ("notifications/progress", "notifications/message")


class Stdout:
    """Cuts the program's output into messages, holding no more than one message's limit at a time."""

    def __init__(self, inbox: Inbox) -> None:
        self.over = asyncio.Event()
        self.spoke = False
        self.ended = False
        self.stray = Tail(_EDGE_BYTES)
        self.stray_bytes = 0
        self._inbox = inbox
        self._line = bytearray()
        self._skipping = False

    def add(self, chunk: bytes) -> None:
        if self.stray_bytes > _STRAY_BYTES:
            return
        *whole, rest = chunk.split(b"\n")
        for piece in whole:
            self._extend(piece)
            self._end_line()
        self._extend(rest)
        if not chunk:
            self._end_line()
            self.ended = True
        if self.ended or self.stray_bytes > _STRAY_BYTES:
            self.over.set()

    def _extend(self, piece: bytes) -> None:
        self._line += piece
        if len(self._line) > MAX_MESSAGE_BYTES:
            self._skipping = True
            self._refuse(_ID_FIRST.match(self._line[:_EDGE_BYTES]), TOO_LARGE, "its answer is too large")
            if not self.spoke:
                self._note_stray(self._line)
        if self._skipping:
            self._line = self._line[-_EDGE_BYTES:]

    def _end_line(self) -> None:
        line, self._line = self._line, bytearray()
        if self._skipping:
            self._skipping = False
            self._refuse(_ID_LAST.search(line), TOO_LARGE, "its answer is too large")
        elif line.strip():
            self._parse(line)

    def _parse(self, line: bytearray) -> None:
        try:
            # Not pydantic's parser, which refuses the half of an emoji that JavaScript leaves when it cuts a string.
            parsed = json.loads(line.decode("utf-8-sig", "replace"))
            message = types.jsonrpc_message_adapter.validate_python(parsed, by_name=False)
        except (ValueError, RecursionError):
            self._note_stray(line)
            if b'"jsonrpc"' in line:
                request = _ID_FIRST.match(line[:_EDGE_BYTES]) or _ID_LAST.search(line[-_EDGE_BYTES:])
                self._refuse(request, types.PARSE_ERROR, "its answer is not valid JSON-RPC")
            return
        self.spoke = True
        self.stray_bytes = 0
        if not (isinstance(message, types.JSONRPCNotification) and message.method in _UNUSED):
            self._deliver(message)

    def _note_stray(self, line: bytearray) -> None:
        self.stray_bytes += len(line) + 1
        self.stray.add(bytes(line[-2 * _EDGE_BYTES :]) + b"\n")

    def _refuse(self, request: re.Match[bytes] | None, code: int, reason: str) -> None:
        if request:
            error = types.ErrorData(code=code, message=reason)
            self._deliver(types.JSONRPCError(jsonrpc="2.0", id=int(request[1]), error=error))

    def _deliver(self, message: types.JSONRPCMessage) -> None:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):  # the session has closed
            self._inbox.send_nowait(SessionMessage(message))


class Stderr:
    """Logs whole lines only, since a secret cut in two would not be recognised, and not enough to fill a disk."""

    def __init__(self, name: str) -> None:
        self.tail = Tail(_QUOTED_BYTES)
        self._name = name
        self._line = Tail(_LOGGED_BYTES_A_MINUTE)
        self._allowance = 0
        self._renewal = -math.inf

    def add(self, chunk: bytes) -> None:
        self.tail.add(chunk)
        whole, newline, rest = chunk.rpartition(b"\n")
        if newline or not chunk:
            self._line.add(whole)
            self._log(self._line.text())
            self._line = Tail(_LOGGED_BYTES_A_MINUTE)
        self._line.add(rest)

    def _log(self, text: str) -> None:
        if time.monotonic() > self._renewal:
            self._allowance, self._renewal = _LOGGED_BYTES_A_MINUTE, time.monotonic() + 60
        if self._allowance > 0 and text.strip():
            self._allowance -= len(text)
            log.info("Connector '%s': %s", self._name, text)
            if self._allowance <= 0:
                log.warning("Connector '%s' writes too much to log; up to a minute of it is left out.", self._name)

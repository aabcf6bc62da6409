"""MCP over a program's standard input and output. The SDK's own transport hides the pid and has no size limit."""

import asyncio
import json
import logging
import math
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio
import mcp_types as types
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage

from scheduler.errors import NotReady, Unreachable
from scheduler.pipes import Tail
from scheduler.processes import Child, Processes
from scheduler.tools.endpoints import Program
from scheduler.tools.wire import MAX_MESSAGE_BYTES, TOO_LARGE

log = logging.getLogger(__name__)

Inbox = MemoryObjectSendStream[SessionMessage | Exception]
Streams = tuple[MemoryObjectReceiveStream[SessionMessage | Exception], MemoryObjectSendStream[SessionMessage]]

_EXIT_SECONDS = 1.0
_QUOTED_BYTES = 1500
_STRAY_BYTES = 100_000  # of output that is not MCP, in a row. A banner is common; this much is another program
_LOGGED_BYTES_A_MINUTE = 100_000
_EDGE_BYTES = 200
# Enough to tell which request an unreadable line answers: servers put the id before the result or after it.
_ID_FIRST = re.compile(rb'\s*\{[^{\[]*"id"\s*:\s*(\d+)[^{\[]*"(?:result|error)"')
_ID_LAST = re.compile(rb'"id"\s*:\s*(\d+)\s*(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*$')
_UNUSED = ("notifications/progress", "notifications/message")


class StdioWire:
    # Some older servers exit on any opening but the handshake, so one that exits gets a second start.
    modes: tuple[str, ...] = ("auto", "legacy")

    def __init__(self, name: str, program: Program, processes: Processes) -> None:
        self._name = name
        self._program = program
        self._processes = processes
        self._stderr = _Stderr(name)
        self._stdout: _Stdout | None = None
        self._status: int | None = None

    @property
    def broken(self) -> bool:
        return self._stdout is not None and self._stdout.over.is_set()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Streams]:
        inbox, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](math.inf)
        outgoing, outbox = anyio.create_memory_object_stream[SessionMessage](math.inf)
        with inbox, incoming, outgoing, outbox:
            stdout = self._stdout = _Stdout(inbox)
            self._stderr = _Stderr(self._name)
            self._status = None
            child = self._spawn(stdout)
            child.exited.add_done_callback(lambda _: stdout.over.set())
            tasks = asyncio.create_task(_write(outbox, child)), asyncio.create_task(self._attend(child, stdout, inbox))
            try:
                yield incoming, outgoing
            finally:
                outgoing.close()
                stdout.over.set()
                with anyio.CancelScope(shield=True):
                    await asyncio.gather(*tasks)

    def verdict(self, error: BaseException) -> BaseException:
        return error  # once a request is in the pipe, nothing tells whether it was read

    def failure(self, what: str, *, passing: bool) -> NotReady | Unreachable:
        sentences = [f"Connector '{self._name}' {what}."]
        if self._status is not None:
            sentences.append(f"Its program exited with status {self._status}.")
        if self._stdout and self._stdout.stray_bytes:
            passing = False
            sentences.append(f"It printed something that is not MCP: {self._stdout.stray.text().strip()!r}.")
        if self._stdout and not self._stdout.spoke:
            sentences.append(f"Check connectors.{self._name}: its command must serve MCP on standard input and output.")
        if stderr := self._stderr.tail.text().strip():
            sentences.append(f"The end of its standard error:\n{stderr}")
        return (Unreachable if passing else NotReady)(" ".join(sentences))

    def _spawn(self, stdout: "_Stdout") -> Child:
        program = self._program
        try:
            return self._processes.spawn(
                program.argv, cwd=program.cwd, env=dict(program.env), stdout=stdout.add, stderr=self._stderr.add
            )
        except NotReady as error:
            raise NotReady(f"Connector '{self._name}' did not start. {error}") from error

    async def _attend(self, child: Child, stdout: "_Stdout", inbox: Inbox) -> None:
        """The session hears of the end last, when the status and the last words are there to be quoted."""
        with inbox:
            try:
                await stdout.over.wait()
                died = stdout.ended or child.exited.done()
                child.stdin.close()
                if died or stdout.spoke:
                    await asyncio.wait([child.exited], timeout=_EXIT_SECONDS)
                if child.exited.done() and died:
                    self._status = child.exited.result()
            finally:
                await self._processes.end(child)


async def _write(outbox: MemoryObjectReceiveStream[SessionMessage], child: Child) -> None:
    async for item in outbox:
        message = item.message.model_dump(by_alias=True, exclude_unset=True)
        child.stdin.write(json.dumps(message).encode() + b"\n")


class _Stdout:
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


class _Stderr:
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

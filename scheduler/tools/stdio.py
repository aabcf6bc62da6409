"""MCP over a program's standard input and output. The SDK's own transport hides the pid and has no size limit."""

import asyncio
import json
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage

from scheduler.errors import NotReady, Unreachable
from scheduler.processes import Child, Processes
from scheduler.tools.endpoints import Program
from scheduler.tools.stdio_output import Inbox, Stderr, Stdout

Streams = tuple[MemoryObjectReceiveStream[SessionMessage | Exception], MemoryObjectSendStream[SessionMessage]]

_EXIT_SECONDS = 1.0


class StdioWire:
    # Some older servers exit on any opening but the handshake, so one that exits gets a second start.
    modes: tuple[str, ...] = ("auto", "legacy")

    def __init__(self, name: str, program: Program, processes: Processes) -> None:
        self._name = name
        self._program = program
        self._processes = processes
        self._stderr = Stderr(name)
        self._stdout: Stdout | None = None
        self._status: int | None = None

    @property
    def broken(self) -> bool:
        return self._stdout is not None and self._stdout.over.is_set()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Streams]:
        inbox, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](math.inf)
        outgoing, outbox = anyio.create_memory_object_stream[SessionMessage](math.inf)
        with inbox, incoming, outgoing, outbox:
            stdout = self._stdout = Stdout(inbox)
            self._stderr = Stderr(self._name)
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

    def _spawn(self, stdout: Stdout) -> Child:
        program = self._program
        try:
            return self._processes.spawn(
                program.argv, cwd=program.cwd, env=dict(program.env), stdout=stdout.add, stderr=self._stderr.add
            )
        except NotReady as error:
            raise NotReady(f"Connector '{self._name}' did not start. {error}") from error

    async def _attend(self, child: Child, stdout: Stdout, inbox: Inbox) -> None:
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

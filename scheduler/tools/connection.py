"""One MCP session with one connector, from its start to its close."""

import asyncio
import logging
import math
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from copy import copy
from importlib.metadata import version

import anyio
import mcp_types as types
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from scheduler.config.values import Effect
from scheduler.errors import Lost, NotReady, Unreachable
from scheduler.tools.endpoints import Endpoint
from scheduler.tools.results import OVERSIZED, result_of, tools_of
from scheduler.tools.tool import Arguments, Result, Tool
from scheduler.tools.wire import TOO_LARGE, Timeouts, Wire

log = logging.getLogger(__name__)

MAX_TOOLS = 10_000
_SUBSCRIBE_SECONDS = 2
_BY_RISK = (Effect.READ, Effect.WRITE, Effect.DESTRUCTIVE)
# The SDK gives these for an answer that it could not read, and a gateway the last for one that never came.
_NO_ANSWER = (types.PARSE_ERROR, types.INVALID_REQUEST, types.REQUEST_TIMEOUT)

# These share their code with servers' own errors. The first is what a server says of a call that it abandons to stop.
_CUT_SHORT = ("Connection closed", "SSE stream failed")


class Connection:
    """Lives in a task of its own, so that a caller who gives up does not take the session from the others."""

    def __init__(
        self, endpoint: Endpoint, wire: Wire, timeouts: Timeouts, predecessors: Sequence[asyncio.Task[None]]
    ) -> None:
        self.endpoint = endpoint
        self._wire = wire
        self._timeouts = timeouts
        self._scope = anyio.CancelScope()
        self._settled = asyncio.Event()
        self._client: Client | None = None
        self._failure: NotReady | Unreachable = Unreachable(f"Connector '{endpoint.name}' was closed.")
        self._suspect = False
        self._listing = asyncio.Lock()
        self._listed: list[types.Tool] | None = None
        self._trusted_until = -math.inf
        self._changes = 0
        self._tools: tuple[Tool, ...] = ()
        self._calls: set[asyncio.Task[Result | Exception]] = set()
        self.life = asyncio.create_task(self._live(predecessors))

    @property
    def usable(self) -> bool:
        return not (self._suspect or (self._settled.is_set() and self._wire.broken))

    @property
    def closing(self) -> bool:
        return self._scope.cancel_called

    def close(self) -> None:
        self._scope.cancel()

    async def tools(self) -> tuple[Tool, ...]:
        client = await self._started()
        async with self._listing:
            if time.monotonic() < self._trusted_until:
                return self._tools
            try:
                async with asyncio.timeout(self._timeouts.start):
                    await self._list(client)
            except Exception as error:
                self._suspect = True
                raise self._explain(error, "could not list its tools") from error
            return self._tools

    async def call(self, tool: Tool, arguments: Arguments) -> Result:
        # The gate judged the tool as it was listed then; the server may have changed since.
        current = next((listed for listed in await self.tools() if listed.name == tool.name), None)
        if current is None:
            raise NotReady(f"Connector '{self.endpoint.name}' no longer offers {tool.name}.")
        if _BY_RISK.index(current.effect) > _BY_RISK.index(tool.effect):
            raise NotReady(f"{tool.name} was not called: its effect changed from {tool.effect} to {current.effect}.")
        # In a task, because the SDK takes seconds to give up a call when it cannot tell the server that it has.
        call = asyncio.create_task(self._send(await self._started(), tool, arguments))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        try:
            await asyncio.wait([call], timeout=self._timeouts.call)
        finally:
            call.cancel()
        outcome = call.result() if call.done() else TimeoutError(f"none came within {self._timeouts.call:g} seconds")
        return outcome if isinstance(outcome, Result) else self._judge(tool, outcome)

    async def _send(self, client: Client, tool: Tool, arguments: Arguments) -> Result | Exception:
        name = tool.name.removeprefix(f"{self.endpoint.name}.")
        try:
            # The session sends once. Client.call_tool would send again after some answers.
            answer = await client.session.call_tool(name, dict(arguments), allow_input_required=True)
        except Exception as error:
            return error
        if isinstance(answer, types.CallToolResult):
            return result_of(answer)
        return Result(f"{tool.name} asked a person for input, which an unattended run cannot give.", failed=True)

    def _judge(self, tool: Tool, failure: Exception) -> Result:
        error = self._wire.verdict(failure)
        if isinstance(error, MCPError) and error.code == TOO_LARGE:
            return OVERSIZED
        if isinstance(error, MCPError) and _is_the_servers_word(error):
            self._distrust_listing()  # an unknown tool or argument may mean a change that nobody announced
            return Result(f"{error.message} (error {error.code})", failed=True)
        self._suspect = True
        if isinstance(error, NotReady | Unreachable):
            raise error from failure
        what = f"was sent a call of {tool.name} and gave no usable answer: {_in_words(error)}"
        raise Lost(str(self._wire.failure(what, passing=True))) from failure

    async def _started(self) -> Client:
        await self._settled.wait()
        if self._client is None:
            raise copy(self._failure)
        return self._client

    async def _live(self, predecessors: Sequence[asyncio.Task[None]]) -> None:
        try:
            if predecessors:
                await asyncio.wait(predecessors)
            with self._scope, anyio.fail_after(self._timeouts.start) as deadline:
                async with AsyncExitStack() as stack:
                    client = await self._connect(stack)
                    await self._subscribe(client, stack)
                    await self._list(client)
                    deadline.deadline = math.inf
                    self._client = client
                    self._settled.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self._failure = self._explain(error, "stopped" if self._client else "did not start")
            log.warning("%s", self._failure)
        finally:
            self._client = None
            self._suspect = True
            self._settled.set()

    async def _connect(self, stack: AsyncExitStack) -> Client:
        *first, last = self._wire.modes
        for mode in first:
            try:
                return await stack.enter_async_context(self._new_client(mode))
            except Exception as error:
                if not isinstance(_root(error), ConnectionClosedError):
                    raise
        return await stack.enter_async_context(self._new_client(last))

    def _new_client(self, mode: str) -> Client:
        return Client(
            self._wire.open(),
            mode=mode,
            client_info=types.Implementation(name="watchbill", version=version("watchbill")),
            message_handler=self._on_message,
            cache=None,
            # A write that took effect must not be reported as failed because its result strays from a schema.
            validate_tool_results=False,
        )

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._distrust_listing()

    async def _subscribe(self, client: Client, stack: AsyncExitStack) -> None:
        """Older servers announce changes unasked; newer ones only on a stream that we hold open."""
        offered = client.server_capabilities.tools
        if client.protocol_version not in MODERN_PROTOCOL_VERSIONS or not (offered and offered.list_changed):
            return
        answered = asyncio.Event()

        async def listen() -> None:
            with suppress(Exception):  # without the stream, the listing's age still brings changes in
                async with client.listen(tools_list_changed=True) as changes:
                    answered.set()
                    async for _ in changes:
                        self._distrust_listing()
            self._distrust_listing()
            answered.set()

        tasks = await stack.enter_async_context(anyio.create_task_group())
        tasks.start_soon(listen)
        with anyio.move_on_after(_SUBSCRIBE_SECONDS):
            await answered.wait()

    def _distrust_listing(self) -> None:
        self._changes += 1
        self._trusted_until = -math.inf

    async def _list(self, client: Client) -> None:
        changes = self._changes
        listed: list[types.Tool] = []
        cursors: set[str] = set()
        page = await client.list_tools()
        while True:
            listed += page.tools
            if len(listed) > MAX_TOOLS or page.next_cursor in cursors:
                raise NotReady(f"Connector '{self.endpoint.name}' lists tools without end, or over {MAX_TOOLS:,}.")
            if not page.next_cursor:
                break
            cursors.add(page.next_cursor)
            page = await client.list_tools(cursor=page.next_cursor)
        if listed != self._listed:
            self._tools, self._listed = tools_of(self.endpoint, listed), listed
        if changes == self._changes:
            self._trusted_until = time.monotonic() + self._timeouts.listing

    def _explain(self, failure: Exception, what: str) -> NotReady | Unreachable:
        error = self._wire.verdict(_root(failure))
        if isinstance(error, NotReady | Unreachable):
            return error
        if isinstance(error, TimeoutError):
            return self._wire.failure(f"{what} within {self._timeouts.start:g} seconds", passing=True)
        # A program that was serving a moment ago is worth starting again.
        passing = self._client is not None or not isinstance(error, MCPError | ValueError)
        return self._wire.failure(f"{what}: {_in_words(error)}", passing=passing)


def _root(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _is_the_servers_word(error: MCPError) -> bool:
    """Whether the server itself answered with this error, rather than an SDK for want of an answer."""
    cut_short = isinstance(error, ConnectionClosedError) or error.message.startswith(_CUT_SHORT)
    return not cut_short and error.code not in _NO_ANSWER


def _in_words(error: BaseException) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"its answer is not valid MCP ({'.'.join(map(str, first['loc']))}: {first['msg']})"
    return str(error).rstrip(".") or type(error).__name__

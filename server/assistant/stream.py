"""One MCP session over lines of JSON.

The SDK's stdio transport would do too, at the price of two more tasks and two more hand-overs for each call.
"""

import json
from collections.abc import Awaitable, Callable
from typing import Self

import anyio
from mcp.server import Server
from mcp.shared.message import SessionMessage
from mcp_types import INVALID_REQUEST, JSONRPCRequest, jsonrpc_message_adapter
from pydantic import ValidationError

from server.local import encode

Receive = Callable[[], Awaitable[bytes]]
Send = Callable[[bytes], None]


async def serve_stream(server: Server, receive: Receive, send: Send, unanswered: set[object]) -> None:
    """Serve until `receive` returns nothing. `unanswered` is kept filled with the ids of the requests in hand."""
    stream = _Stream(receive, send, unanswered)
    await server.run(stream, stream, server.create_initialization_options())


class _Stream:
    """The SDK's ReadStream and WriteStream in one. The connection's owner closes it."""

    def __init__(self, receive: Receive, send: Send, unanswered: set[object]) -> None:
        self._receive = receive
        self._send = send
        self._unanswered = unanswered

    async def receive(self) -> SessionMessage:
        try:
            return await anext(self)
        except StopAsyncIteration:
            raise anyio.EndOfStream from None

    async def __anext__(self) -> SessionMessage:
        while line := await self._receive():
            try:
                message = jsonrpc_message_adapter.validate_json(line, by_name=False)
            except ValidationError as mistake:
                if (request_id := json.loads(line).get("id")) is not None:
                    reason = f"This is not a JSON-RPC 2.0 request: {mistake.errors()[0]['msg']}."
                    error = {"code": INVALID_REQUEST, "message": reason}
                    self._send(encode({"jsonrpc": "2.0", "id": request_id, "error": error}))
                continue
            if isinstance(message, JSONRPCRequest):
                self._unanswered.add(message.id)
            return SessionMessage(message)
        raise StopAsyncIteration

    async def send(self, item: SessionMessage, /) -> None:
        self._send(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
        self._unanswered.discard(getattr(item.message, "id", None))

    def __aiter__(self) -> Self:
        return self

    async def aclose(self) -> None:
        pass

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        pass

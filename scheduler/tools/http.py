"""MCP over streamable HTTP: the SDK's transport, on a client that bounds answers and knows what was never taken."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import httpx2
from mcp.client.oauth import OAuthError, OAuthUnavailableError
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.exceptions import MCPError, SessionNotFoundError

from scheduler.errors import NotReady, Offline, Unreachable
from scheduler.tools.endpoints import Address
from scheduler.tools.oauth import authorization, uses_oauth
from scheduler.tools.wire import MAX_MESSAGE_BYTES, TOO_LARGE, SessionExpired

if TYPE_CHECKING:
    from mcp.client._transport import TransportStreams

_CONNECT_SECONDS = 15
# Shorter than servers' usual five seconds: a call sent as the server hangs up would count as possibly made.
_KEEP_ALIVE_SECONDS = 2
_NEVER_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)


class _Verdict(httpx2.RequestError):
    """Carries an error of ours through the SDK, which hands a RequestError to the one request that met it."""

    def __init__(self, error: Exception) -> None:
        super().__init__(str(error))
        self.error = error


class HttpWire:
    modes: tuple[str, ...] = ("auto",)

    def __init__(self, name: str, address: Address, data_dir: Path) -> None:
        self.broken = False
        self._name = name
        self._address = address
        self._data_dir = data_dir

    @asynccontextmanager
    async def open(self) -> AsyncIterator["TransportStreams"]:
        address = self._address
        self._check()
        client = _Client(
            self,
            # Uncompressed, so that the limit on what arrives is a limit on memory.
            headers={"Accept-Encoding": "identity", **{name: value.strip() for name, value in address.headers}},
            auth=authorization(self._name, address.url, self._data_dir) if uses_oauth(address) else None,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=_KEEP_ALIVE_SECONDS),
        )
        transport = streamable_http_client(
            address.url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
        )
        async with client, transport as streams:
            yield streams

    def verdict(self, error: BaseException) -> BaseException:
        if isinstance(error, SessionNotFoundError):
            return SessionExpired(f"Connector '{self._name}' has forgotten its session.")
        if isinstance(error.__cause__, _Verdict):
            return error.__cause__.error
        if isinstance(error, MCPError) and error.message.startswith("SSE stream ended"):
            return ConnectionError("the answer broke off")
        return error.__cause__ if isinstance(error.__cause__, httpx2.RequestError) else error

    def failure(self, what: str, *, passing: bool) -> NotReady | Unreachable:
        message = f"Connector '{self._name}' {what}."
        if passing:
            return Unreachable(message)
        return NotReady(f"{message} Check that connectors.{self._name}.url serves MCP over streamable HTTP.")

    def unsent(self, error: Exception) -> NotReady | Unreachable:
        if isinstance(error, OAuthUnavailableError):
            return Unreachable(f"Connector '{self._name}' cannot renew its sign-in for now: {error}", error.retry_after)
        if isinstance(error, OAuthError):
            return self._not_let_in(str(error))
        host = httpx2.URL(self._address.url).netloc.decode()  # the rest of a URL may hold a key
        return Offline(f"Connector '{self._name}' cannot be reached at {host}: {str(error) or type(error).__name__}.")

    def objection(self, response: httpx2.Response) -> Exception | None:
        """The error for a status that the SDK would report without saying which it was."""
        status = f"HTTP {response.status_code} {response.reason_phrase}".strip()
        in_session = MCP_SESSION_ID in response.request.headers
        if response.status_code in (401, 403):
            return self._not_let_in(status)
        if response.status_code == 429:
            wait = response.headers.get("retry-after", "")
            return Unreachable(f"Connector '{self._name}' is busy ({status}).", int(wait) if wait.isdecimal() else None)
        if response.is_server_error:
            return ConnectionError(status)  # a gateway may say this after the server has acted
        if response.status_code == 400 and in_session:
            self.broken = True  # how many servers say that they have forgotten the session
        explained = response.headers.get("content-type", "").startswith("application/json")
        if response.is_client_error and not explained and not in_session:
            return self.failure(f"answered {status}", passing=False)
        return None

    def _not_let_in(self, reason: str) -> NotReady:
        name = self._name
        cure = f"Check the credentials in connectors.{name}."
        if uses_oauth(self._address):
            cure = f"To sign in, run `watchbill login {name}`. If it takes a key, set connectors.{name}.headers."
        return NotReady(f"Connector '{name}' did not let Watchbill in ({reason}). {cure}")

    def _check(self) -> None:
        """The HTTP library's own errors would quote the value, which is usually a secret."""
        for name, value in self._address.headers:
            if not (value.isascii() and value.strip().isprintable()):
                raise NotReady(f"connectors.{self._name}.headers.{name} must be one line of ASCII text.")
        if not self._address.url.lower().startswith(("http://", "https://")):
            raise NotReady(f"connectors.{self._name}.url must start with https:// or http://.")


class _Client(httpx2.AsyncClient):
    def __init__(self, wire: HttpWire, **options: Any) -> None:
        super().__init__(**options)
        self._wire = wire

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        # A GET that fails to connect may be resuming the answer to a call that was taken long ago.
        if request.method != "POST":
            return await super().send(request, **options)
        try:
            response = await super().send(request, **options)
        except (*_NEVER_CONNECTED, OAuthError) as error:
            raise _Verdict(self._wire.unsent(error)) from None
        # Older servers answer the SDK's opening probe with any status at all, and it then tries the handshake.
        probing = request.headers.get("mcp-method") == "server/discover"
        if not probing and (objection := self._wire.objection(response)):
            await response.aclose()
            raise _Verdict(objection)
        if isinstance(response.stream, httpx2.AsyncByteStream):
            response.stream = _Bounded(response.stream)
        return response


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            size += len(chunk)
            if size > MAX_MESSAGE_BYTES:
                raise _Verdict(MCPError(TOO_LARGE, "its answer is too large"))
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()

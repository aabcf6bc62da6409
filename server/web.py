"""The HTTP application: the check of Host and Origin, and what is served where."""

from collections.abc import Callable

from mcp.server import Server as McpServer
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from scheduler.service.core import Core
from server import hooks, probes
from server.access import bearer
from server.access import routes as access
from server.local import LINE_LIMIT
from server.origins import host_allowed, origin_allowed
from storage.database import StoreError

MCP_PATHS = ("/mcp", "/mcp/")  # both are served, because a redirect breaks clients behind a proxy
PROBE_PATHS = ("/healthz", "/metrics")
WRONG_HOST = "This Host is not one of Watchbill's. To serve under it, set it as public_url under [server].\n"
WRONG_ORIGIN = "Requests from this Origin are not accepted.\n"


class Web:
    def __init__(self, core: Core, assistant: McpServer, on_request: Callable[[], None]) -> None:
        self._core = core
        self._on_request = on_request
        self.sessions = StreamableHTTPSessionManager(
            assistant,
            stateless=True,
            max_request_body_size=LINE_LIMIT,
            # The SDK's lists are fixed at the start and cover /mcp alone; `_refusal` checks every path instead.
            security_settings=TransportSecuritySettings(enable_dns_rebinding_protection=False),
        )
        self._app = Starlette(
            routes=[
                *hooks.routes(core),  # first, being the busiest
                *(Route(path, _Mcp(core, self.sessions)) for path in MCP_PATHS),
                Route("/healthz", self._healthz),
                Route("/metrics", self._metrics),
                *access.routes(core),
            ],
            exception_handlers={StoreError: _unavailable, ClientDisconnect: _gone},
        )
        self._app.router.redirect_slashes = False
        self._app.router.default = self._mount_console

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if refusal := self._refusal(scope):
            return await refusal(scope, receive, send)
        if scope["path"] not in PROBE_PATHS:
            self._on_request()
        return await self._app(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        server = self._core.settings.server
        hosts = [value.decode("latin-1") for name, value in scope["headers"] if name == b"host"]
        addresses = (server.host.lower(), scope["server"][0])  # the second matters when every interface is listened on
        if len(hosts) != 1 or not host_allowed(hosts[0], addresses, server.public_url):
            return PlainTextResponse(WRONG_HOST, 421)
        if scope["path"] in access.OPEN:
            return None
        for origin in (value.decode("latin-1") for name, value in scope["headers"] if name == b"origin"):
            if not origin_allowed(origin, hosts[0], server.public_url, for_assistants=scope["path"] in MCP_PATHS):
                return PlainTextResponse(WRONG_ORIGIN, 403)
        return None

    async def _mount_console(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Its pages and templates are loaded by the first request that no other route takes."""
        from server.console import routes as console

        router = self._app.router
        router.routes.extend(console.routes(self._core))
        router.default = router.not_found
        await router(scope, receive, send)

    async def _healthz(self, request: Request) -> Response:
        return await probes.healthz(self._core)

    async def _metrics(self, request: Request) -> Response:
        if await bearer.caller(self._core, request, keys_only=True) is None:
            return bearer.challenge(self._core, request)
        return await probes.metrics(self._core)


class _Mcp:
    """Lets a known caller through to the SDK, which streams its own response."""

    def __init__(self, core: Core, sessions: StreamableHTTPSessionManager) -> None:
        self._core = core
        self._sessions = sessions

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        request.state.caller = await bearer.caller(self._core, request)
        if request.state.caller is None:
            return await bearer.challenge(self._core, request)(scope, receive, send)
        return await self._sessions.handle_request(scope, receive, send)


async def _unavailable(request: Request, error: Exception) -> Response:
    message = "Watchbill cannot use its database just now, so nothing was accepted. Try again later."
    return JSONResponse({"error": message}, 503, {"Retry-After": "30"})


async def _gone(request: Request, error: Exception) -> Response:
    return Response(status_code=400)

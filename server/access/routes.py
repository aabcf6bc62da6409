"""The routes of signing in and of OAuth."""

from collections.abc import Awaitable, Callable
from functools import partial

from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from scheduler.errors import Forbidden, NotFound, Refusal
from scheduler.service.access import SIGN_IN_PATH
from scheduler.service.core import Core
from server.access import consent, endpoints, pages, sign_in
from server.access.documents import Documents
from server.access.issuer import MCP_PATH, RESOURCE_DOCUMENT, SERVER_DOCUMENT, Issuer
from server.access.provider import CONSENT_PATH

Endpoint = Callable[[Request], Awaitable[Response]]
OAuthEndpoint = Callable[[Core, Issuer, Request], Awaitable[Response]]

LARGEST_BODY = 16_384
LARGEST_CONSENT = 2_000_000
STATUS = {Forbidden: 403, NotFound: 404}
OAUTH_IS_OFF = "OAuth is off. Set `public_url` under [server] to this instance's HTTPS address, or use a key."

# What clients call without a cookie, from any origin, since some of them run in a browser.
OPEN: dict[str, tuple[str, OAuthEndpoint]] = {
    RESOURCE_DOCUMENT: ("GET", endpoints.describe_resource),
    RESOURCE_DOCUMENT + MCP_PATH: ("GET", endpoints.describe_resource),
    RESOURCE_DOCUMENT + MCP_PATH + "/": ("GET", endpoints.describe_resource),
    SERVER_DOCUMENT: ("GET", endpoints.describe_server),
    "/register": ("POST", endpoints.register),
    "/token": ("POST", endpoints.token),
    "/revoke": ("POST", endpoints.revoke),
}


def routes(core: Core, documents: Documents | None = None) -> list[BaseRoute]:
    authorize = partial(consent.authorize, documents or Documents())
    return [
        *(_open_route(path, method, _when_on(core, endpoint)) for path, (method, endpoint) in OPEN.items()),
        _page_route("/authorize", ["GET"], _when_on(core, authorize)),
        _page_route(CONSENT_PATH + "/{ticket}", ["GET", "POST"], _when_on(core, consent.consent), LARGEST_CONSENT),
        *(
            _page_route(path, [method], partial(endpoint, core))
            for path in (SIGN_IN_PATH, SIGN_IN_PATH + "/{link}")
            for method, endpoint in (("GET", sign_in.show), ("POST", sign_in.enter))
        ),
        _page_route("/sign-out", ["POST"], partial(sign_in.leave, core)),
    ]


def _when_on(core: Core, endpoint: OAuthEndpoint) -> Endpoint:
    async def answer(request: Request) -> Response:
        if issuer := Issuer.of(core):
            return await endpoint(core, issuer, request)
        return JSONResponse({"error": "not_found", "error_description": OAUTH_IS_OFF}, 404)

    return answer


def _open_route(path: str, method: str, endpoint: Endpoint) -> Route:
    async def answer(request: Request) -> Response:
        return Response(status_code=204) if request.method == "OPTIONS" else await endpoint(request)

    cors = Middleware(CORSMiddleware, allow_origins=["*"], allow_methods=[method], allow_headers=["*"])
    return Route(path, answer, methods=[method, "OPTIONS"], middleware=[cors], max_body_size=LARGEST_BODY)


def _page_route(path: str, methods: list[str], endpoint: Endpoint, largest: int = LARGEST_BODY) -> Route:
    async def answer(request: Request) -> Response:
        try:
            return await endpoint(request)
        except Refusal as refusal:
            return pages.refusal(str(refusal), STATUS.get(type(refusal), 400))

    return Route(path, answer, methods=methods, max_body_size=largest)

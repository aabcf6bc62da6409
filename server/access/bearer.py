"""The Authorization header: a key or an OAuth access token."""

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response

from scheduler.service.caller import Caller
from scheduler.service.core import Core
from scheduler.service.credentials import identify
from server.access.issuer import MCP_PATH, RESOURCE_DOCUMENT, SCOPE, Issuer
from storage.access import Purpose

ADVICE = "Send a key from `watchbill key create NAME` as `Authorization: Bearer KEY`"


async def caller(core: Core, request: HTTPConnection, *, keys_only: bool = False) -> Caller | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        return None
    token = token.strip()
    if token.startswith(Purpose.KEY.prefix):
        return await identify(core, Purpose.KEY, token)
    if token.startswith(Purpose.ACCESS.prefix) and not keys_only and (issuer := Issuer.of(core)):
        return await identify(core, Purpose.ACCESS, token, issuer.audience)
    return None


def challenge(core: Core, request: HTTPConnection) -> Response:
    """The 401 from which a client learns how to get in."""
    parameters = {"realm": "Watchbill"}
    error, description = "unauthorized", f"{ADVICE}."
    if "authorization" in request.headers:
        error = parameters["error"] = "invalid_token"
        description = f"That key or token is unknown, expired or revoked. {description}"
    if issuer := Issuer.of(core):
        # Hosted assistants insist that the resource is the URL that was typed, down to a final slash.
        slash = "/" if request.scope["path"].endswith("/") else ""
        parameters |= {"resource_metadata": f"{issuer.url}{RESOURCE_DOCUMENT}{MCP_PATH}{slash}", "scope": SCOPE}
    header = "Bearer " + ", ".join(f'{name}="{value}"' for name, value in parameters.items())
    return JSONResponse({"error": error, "error_description": description}, 401, {"WWW-Authenticate": header})

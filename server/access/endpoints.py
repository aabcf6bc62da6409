"""The part of OAuth that clients call by themselves: discovery, registration, tokens and revocation."""

from mcp.server.auth.handlers.register import RegistrationHandler
from mcp.server.auth.handlers.revoke import RevocationHandler
from mcp.server.auth.handlers.token import TokenErrorResponse, TokenHandler
from mcp.server.auth.settings import ClientRegistrationOptions
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from scheduler.service.core import Core
from server.access.issuer import MCP_PATH, RESOURCE_DOCUMENT, SCOPE, Issuer
from server.access.provider import Authenticator, Provider


async def describe_resource(core: Core, issuer: Issuer, request: Request) -> Response:
    return JSONResponse(issuer.resource_document(request.url.path.removeprefix(RESOURCE_DOCUMENT) or MCP_PATH))


async def describe_server(core: Core, issuer: Issuer, request: Request) -> Response:
    return JSONResponse(issuer.server_document())


async def register(core: Core, issuer: Issuer, request: Request) -> Response:
    options = ClientRegistrationOptions(enabled=True, default_scopes=[SCOPE])
    return await RegistrationHandler(Provider(core, issuer), options).handle(request)


async def token(core: Core, issuer: Issuer, request: Request) -> Response:
    provider = Provider(core, issuer)
    handler = TokenHandler(provider, Authenticator(provider))
    form = await request.form(max_files=0)
    response: Response
    if all(issuer.serves(str(resource)) for resource in form.getlist("resource")):
        response = await handler.handle(request)
    else:  # the SDK reads this parameter and tells the provider nothing of it
        description = f"The only resource here is {issuer.audience}."
        response = handler.response(TokenErrorResponse(error="invalid_target", error_description=description))
    return response


async def revoke(core: Core, issuer: Issuer, request: Request) -> Response:
    provider = Provider(core, issuer)
    await request.form(max_files=0)  # refuses uploads before the SDK would store them
    return await RevocationHandler(provider, Authenticator(provider)).handle(request)

"""The browser's part of OAuth: an admin sees who asks and where the code will go, and says what they get."""

import json

from mcp.server.auth.handlers.authorize import AuthorizationHandler
from mcp.server.auth.provider import construct_redirect_uri
from starlette.requests import Request
from starlette.responses import Response

from scheduler.errors import NotFound, Refusal
from scheduler.service import oauth
from scheduler.service.caller import Caller
from scheduler.service.core import Core
from server.access import sessions, sign_in
from server.access.clients import Client, on_loopback
from server.access.documents import Documents
from server.access.issuer import Issuer
from server.access.pages import page, redirect
from server.access.provider import CONSENT_PATH, Provider, Terms
from storage import access


async def authorize(documents: Documents, core: Core, issuer: Issuer, request: Request) -> Response:
    """Signing in comes first, so that no stranger can make the daemon fetch an address or redirect a browser."""
    admin = await sessions.person(core, request)
    if admin is None:
        return sign_in.required(request)
    admin.require_admin(oauth.ACTION)
    provider = Provider(core, issuer, admin)
    client_id = request.query_params.get("client_id", "")
    if "://" in client_id:
        await provider.remember(await documents.fetch(client_id))
    elif await provider.get_client(client_id) is None:
        raise Refusal(
            "This client is not registered, or nobody approved it within a day. "
            "Remove Watchbill from the assistant and add it again."
        )
    response = await AuthorizationHandler(provider).handle(request)
    location = response.headers.get("location")
    if location is None:
        raise Refusal(json.loads(bytes(response.body))["error_description"])
    if not location.startswith(CONSENT_PATH):
        response.headers["location"] = construct_redirect_uri(location, iss=issuer.url)
    return response


async def consent(core: Core, issuer: Issuer, request: Request) -> Response:
    admin = await sessions.person(core, request)
    if admin is None:
        return sign_in.required(request)
    ticket = request.path_params["ticket"]
    terms = Terms.model_validate_json(await core.store.read(oauth.asked, admin, ticket))
    client = await Provider(core, issuer).get_client(terms.client_id)
    if client is None:
        raise NotFound(oauth.GONE)
    if request.method != "POST":
        return await _question(core, request, admin, client, terms)

    form = await sessions.checked_form(core, request)
    if form.get("decision") != "approve":
        await core.store.write(access.discard, ticket)
        return _back_to_client(issuer, terms, error="access_denied")
    try:
        code = await core.store.write(
            oauth.approve,
            admin,
            ticket,
            client=client.client_id,
            title=client.client_name or terms.redirect_uri.host or "",
            audience=issuer.audience,
            agents=None if form.get("reach") == "all" else [str(name) for name in form.getlist("agents")],
        )
    except Refusal as refusal:
        return await _question(core, request, admin, client, terms, str(refusal))
    return _back_to_client(issuer, terms, code=code)


async def _question(
    core: Core, request: Request, admin: Caller, client: Client, terms: Terms, problem: str | None = None
) -> Response:
    return page(
        "consent",
        400 if problem else 200,
        leads_away=True,
        path=request.url.path,
        admin=admin,
        client=client,
        destination=terms.redirect_uri,
        on_loopback=on_loopback(terms.redirect_uri),
        agents=await core.store.read(oauth.on_offer),
        csrf=sessions.csrf_token(core, request),
        problem=problem,
    )


def _back_to_client(issuer: Issuer, terms: Terms, **answer: str) -> Response:
    return redirect(construct_redirect_uri(str(terms.redirect_uri), **answer, state=terms.state, iss=issuer.url))

"""Signing in with a one-time link, and signing out."""

import re

from starlette.requests import Request
from starlette.responses import Response

from scheduler.service import credentials
from scheduler.service.core import Core
from server.access import sessions
from server.access.pages import page, redirect
from storage.access import Purpose

LINK_TOKEN = re.compile(Purpose.LINK.prefix + "[0-9a-f]+")
OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")  # browsers read //host and /\host as another site
DEAD_LINK = "That link has expired or was already used. Each one works once."


def required(request: Request) -> Response:
    """The answer to a browser that is not signed in. Once it is, it comes back to the page that it asked for."""
    here = f"{request.url.path}?{request.url.query}".removesuffix("?")
    return _ask_for_link(here if request.method == "GET" else "/", 401)


async def show(core: Core, request: Request) -> Response:
    """Chat apps and mail scanners fetch the links that they see, so only the page's button uses one up."""
    link = request.path_params.get("link")
    if link is None:
        return _ask_for_link("/", 200)
    if invited := await credentials.identify(core, Purpose.LINK, link):
        return page("welcome", person=invited, link=link)
    if await sessions.person(core, request):
        return redirect("/")
    return _ask_for_link("/", 410, DEAD_LINK)


async def enter(core: Core, request: Request) -> Response:
    form = await sessions.own_form(request)
    destination = str(form.get("next", "/"))
    link = LINK_TOKEN.search(request.path_params.get("link") or str(form.get("link", "")))
    if link is None:
        return _ask_for_link(destination, 400, "That is not a sign-in link. Paste the whole of it.")
    session = await credentials.sign_in(core, link[0])
    if session is None:
        return _ask_for_link(destination, 410, DEAD_LINK)
    response = redirect(_own(destination))
    sessions.set_cookie(core, request, response, session)
    return response


async def leave(core: Core, request: Request) -> Response:
    await sessions.checked_form(core, request)
    await credentials.sign_out(core, sessions.token(core, request))
    response = redirect("/sign-in")
    sessions.set_cookie(core, request, response, None)
    return response


def _ask_for_link(destination: str, status: int, problem: str | None = None) -> Response:
    return page("sign_in", status, destination=_own(destination), problem=problem)


def _own(destination: str) -> str:
    return destination if OWN_PATH.fullmatch(destination) else "/"

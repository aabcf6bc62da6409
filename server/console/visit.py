"""One request by a signed-in person, and the ways to answer it."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from urllib.parse import urlencode, urlsplit

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from scheduler.errors import Forbidden, NotFound, Refusal
from scheduler.service import overview
from scheduler.service.caller import Caller, Role
from scheduler.service.core import Core
from server.access import sessions, sign_in
from server.access.pages import HEADERS, POLICY, redirect
from server.console import flash
from server.console.templating import templates

PAGE_HEADERS = {
    **HEADERS,
    "Content-Security-Policy": f"{POLICY}; script-src 'self'; connect-src 'self'; img-src 'self'; form-action 'self'",
}
REFRESH = "watchbill-refresh"  # sent by a page that keeps itself up to date, which must not use up a flash message
LARGEST_FORM = 8_000_000  # the longest context, with every character escaped


@dataclass(slots=True)
class Visit:
    core: Core
    request: Request
    caller: Caller
    waiting: int  # runs that wait for approval, which every page shows
    form: FormData = field(default_factory=FormData)

    @property
    def is_refresh(self) -> bool:
        return REFRESH in self.request.headers

    def path(self, name: str) -> str:
        return str(self.request.path_params[name])

    def query(self, name: str) -> str | None:
        return self.core.scrub(self.request.query_params.get(name, "")).strip() or None

    def varied(self, **changes: str | None) -> str:
        """This list's address with other filters, from its first page unless a cursor is given."""
        query = {**self.request.query_params, "cursor": None, **changes}
        kept = urlencode({name: value for name, value in query.items() if value})
        return f"{self.request.url.path}?{kept}".removesuffix("?")

    def typed(self, name: str) -> str:
        """A posted field. Browsers send every line break as CRLF, which is not what was typed."""
        return str(self.form.get(name, "")).replace("\r\n", "\n")

    def ticked(self, name: str) -> list[str]:
        return [str(each) for each in self.form.getlist(name)]

    def render(self, template: str, /, **values: object) -> str:
        common = {
            "visit": self,
            "admin": self.caller.role is Role.ADMIN,
            "csrf": sessions.csrf_token(self.core, self.request),
        }
        return templates().get_template(f"{template}.html").render(common | values)

    def page(self, template: str, status: int = 200, /, **values: object) -> Response:
        message = None if self.is_refresh else flash.read(self.core, self.request)
        response = HTMLResponse(self.render(template, flash=message, **values), status, PAGE_HEADERS)
        if message:
            flash.clear(response)
        return response

    async def long_page(self, template: str, status: int = 200, /, **values: object) -> Response:
        """One that may hold a great deal of Markdown, which must not keep schedules and webhooks waiting."""
        return await asyncio.to_thread(self.page, template, status, **values)

    def fragment(self, template: str, status: int = 200, /, **values: object) -> Response:
        """Part of a page, for a script to put in place."""
        return HTMLResponse(self.render(template, **values), status, PAGE_HEADERS)

    def go(self, url: str, message: str | None = None, *, problem: bool = False) -> Response:
        response = redirect(url)
        if message:
            flash.leave(self.core, self.request, response, flash.Flash(message, problem))
        return response

    def back(self, message: str | None = None, *, problem: bool = False) -> Response:
        """To the page that the form was on."""
        own = f"//{self.request.url.netloc}/"
        came_from = self.request.headers.get("referer", "")
        parts = urlsplit(came_from if came_from.startswith((f"http:{own}", f"https:{own}")) else "/")
        url = f"{parts.path}?{parts.query}".removesuffix("?")
        return self.go(url if sign_in.OWN_PATH.fullmatch(url) else "/", message, problem=problem)


Handler = Callable[[Visit], Awaitable[Response]]


def get(core: Core, path: str, handler: Handler) -> Route:
    return _route(core, "GET", path, handler)


def post(core: Core, path: str, handler: Handler) -> Route:
    """The form is checked to be ours before `handler` sees it. A form with typed text should catch its own Refusal."""
    return _route(core, "POST", path, handler)


def _route(core: Core, method: str, path: str, handler: Handler) -> Route:
    async def answer(request: Request) -> Response:
        caller = await sessions.person(core, request)
        if caller is None:
            return sign_in.required(request)
        visit = Visit(core, request, caller, await overview.waiting(core, caller))
        try:
            if method == "POST":
                visit.form = await sessions.checked_form(core, request)
            return await handler(visit)
        except Forbidden as refusal:
            return visit.page("refusal", 403, heading="Not allowed", message=str(refusal))
        except NotFound as refusal:
            return visit.page("refusal", 404, heading="Not found", message=str(refusal))
        except Refusal as refusal:
            if method == "POST":
                return visit.back(str(refusal), problem=True)
            return visit.page("refusal", 400, heading="That did not work", message=str(refusal))

    return Route(path, answer, methods=[method], max_body_size=LARGEST_FORM)

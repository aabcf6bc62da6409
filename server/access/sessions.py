"""A signed-in browser: its cookie, and proof that a form came from one of our pages."""

import hashlib
import hmac

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import Response

from scheduler.errors import Forbidden
from scheduler.service.caller import Caller
from scheduler.service.core import Core
from scheduler.service.credentials import SESSION_LIFETIME, identify
from server.access.issuer import Issuer
from server.origins import LOOPBACK
from storage.access import Purpose

CSRF_FIELD = "csrf"
MOST_FIELDS = 11_000  # a tick for every automation that there can be
SECURE_COOKIE = "__Host-watchbill"  # browsers let no other host, and no plain HTTP page, set a cookie so named


async def person(core: Core, request: Request) -> Caller | None:
    session = token(core, request)
    return await identify(core, Purpose.SESSION, session) if session else None


def token(core: Core, request: Request) -> str:
    return request.cookies.get(_cookie_name(core, request), "")


def set_cookie(core: Core, request: Request, response: Response, session: str | None) -> None:
    """Lax rather than Strict, because people arrive from other sites: a notice's link, an assistant's sign-in."""
    name = _cookie_name(core, request)
    lifetime = int(SESSION_LIFETIME) if session else 0
    response.set_cookie(name, session or "", lifetime, httponly=True, samesite="lax", secure=name == SECURE_COOKIE)


def csrf_token(core: Core, request: Request) -> str:
    """The value of the hidden field that every form needs. It holds for one session and reveals nothing of it."""
    return hmac.new(token(core, request).encode(), b"csrf", hashlib.sha256).hexdigest()


async def checked_form(core: Core, request: Request) -> FormData:
    """The posted form of a signed-in person. Raises Forbidden unless it came from a page served to that session."""
    form = await own_form(request)
    sent = str(form.get(CSRF_FIELD, ""))
    if not token(core, request) or not hmac.compare_digest(sent.encode(), csrf_token(core, request).encode()):
        raise Forbidden("This form is out of date, and nothing was changed. Go back, reload the page and try again.")
    return form


async def own_form(request: Request) -> FormData:
    """The posted form, unless the browser says that another site sent it."""
    if request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        raise Forbidden("This form was sent from another site, so nothing was changed.")
    return await request.form(max_files=0, max_fields=MOST_FIELDS)


def _cookie_name(core: Core, request: Request) -> str:
    # Behind a proxy, HTTPS arrives as plain HTTP. So with an HTTPS address the cookie is Secure, except for a browser
    # that came straight to loopback, where Safari would drop it.
    issuer = Issuer.of(core)
    direct = request.url.hostname in LOOPBACK and "x-forwarded-proto" not in request.headers
    if request.url.scheme == "https" or (issuer and issuer.url.startswith("https:") and not direct):
        return SECURE_COOKIE
    return f"watchbill-{request.url.port or 80}"  # cookies ignore ports, and one machine may run two instances

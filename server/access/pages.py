"""The few pages that a person sees on the way in. They need no script, and read well with no stylesheet."""

from functools import cache
from typing import TYPE_CHECKING

from starlette.responses import HTMLResponse, RedirectResponse, Response

if TYPE_CHECKING:
    from jinja2 import Environment

POLICY = "default-src 'none'; style-src 'self'; base-uri 'none'; frame-ancestors 'none'"
HEADERS = {"Cache-Control": "no-store", "Referrer-Policy": "same-origin", "X-Content-Type-Options": "nosniff"}


def page(template: str, status: int = 200, *, leads_away: bool = False, **values: object) -> Response:
    """`leads_away` is for a form that ends on another site: browsers apply form-action to every redirect after it."""
    policy = POLICY if leads_away else f"{POLICY}; form-action 'self'"
    body = _templates().get_template(f"{template}.html").render(values)
    return HTMLResponse(body, status, {**HEADERS, "Content-Security-Policy": policy})


def refusal(message: str, status: int) -> Response:
    return page("refusal", status, message=message)


def redirect(url: str) -> Response:
    return RedirectResponse(url, 303, HEADERS)


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader("server.access")
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)

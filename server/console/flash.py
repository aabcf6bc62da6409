"""A message for the page after a redirect. It travels in a cookie, signed so that no other site can write one."""

import hmac
from dataclasses import dataclass
from textwrap import shorten
from urllib.parse import quote, unquote

from starlette.requests import Request
from starlette.responses import Response

from scheduler.service.core import Core
from server.access import sessions

COOKIE = "watchbill-flash"
LONGEST = 3_000  # escaped, since browsers drop a cookie of more than 4 kB
LIFETIME = 60


@dataclass(frozen=True, slots=True)
class Flash:
    message: str
    problem: bool


def leave(core: Core, request: Request, response: Response, flash: Flash) -> None:
    body = f"{flash.problem:d}{quote(shorten(flash.message, 1_000), safe='')[:LONGEST]}"
    response.set_cookie(COOKIE, f"{_seal(core, request, body)}.{body}", LIFETIME, httponly=True, samesite="strict")


def read(core: Core, request: Request) -> Flash | None:
    seal, _, body = request.cookies.get(COOKIE, "").partition(".")
    if body and hmac.compare_digest(seal.encode(), _seal(core, request, body).encode()):
        return Flash(unquote(body[1:]), problem=body[0] == "1")
    return None


def clear(response: Response) -> None:
    response.delete_cookie(COOKIE)


def _seal(core: Core, request: Request, body: str) -> str:
    return hmac.new(sessions.token(core, request).encode(), f"flash {body}".encode(), "sha256").hexdigest()

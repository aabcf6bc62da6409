"""People, keys and connected assistants. A new key or link is shown once, in the answer to the form that made it."""

from starlette.responses import Response
from starlette.routing import Route

from scheduler.errors import NotFound, Refusal
from scheduler.service import access
from scheduler.service.access import NewKey, SignInLink
from scheduler.service.core import Core
from server.console.visit import Visit, get, post


def routes(core: Core) -> list[Route]:
    return [
        *(get(core, path, show) for path in ("/access", "/access/keys", "/access/people")),
        post(core, "/access/keys", create_key),
        post(core, "/access/people", invite),
        post(core, "/access/revoke", revoke),
    ]


async def show(
    visit: Visit, key: NewKey | None = None, link: SignInLink | None = None, problems: dict[str, str] | None = None
) -> Response:
    grants = await access.grants(visit.core, visit.caller)
    return visit.page("access", 422 if problems else 200, grants=grants, key=key, link=link, problems=problems or {})


async def create_key(visit: Visit) -> Response:
    listed = visit.typed("agents").strip()
    agents = listed.replace(",", " ").split() if listed else None
    try:
        key = await access.create_key(visit.core, visit.caller, visit.typed("key"), agents)
    except Refusal as refusal:
        field = "agents" if isinstance(refusal, NotFound) or agents == [] else "key"
        return await show(visit, problems={field: str(refusal)})
    return await show(visit, key=key)


async def invite(visit: Visit) -> Response:
    try:
        link = await access.invite(visit.core, visit.caller, visit.typed("person"), bool(visit.typed("admin")))
    except Refusal as refusal:
        return await show(visit, problems={"person": str(refusal)})
    return await show(visit, link=link)


async def revoke(visit: Visit) -> Response:
    ended = await access.revoke(visit.core, visit.caller, visit.typed("name"))
    return visit.go("/access", f"Revoked {', '.join(each.name for each in ended)}.")

"""A project's memory, and its brief."""

from starlette.responses import Response
from starlette.routing import Route

from scheduler.errors import Forbidden, Refusal
from scheduler.service import lookup, memory
from scheduler.service.core import Core
from server.console.visit import Visit, get, post
from storage.memory import Kind

PAGE = 50
FORGOTTEN = "forgotten"  # stands among the kinds, as one more way to narrow the list


def routes(core: Core) -> list[Route]:
    return [
        get(core, "/memory", index),
        get(core, "/memory/brief", brief),
        post(core, "/memory", add),
        post(core, "/memory/forget", forget),
        post(core, "/memory/restore", restore),
    ]


def _project(visit: Visit) -> str:
    return visit.query("project") or memory.DEFAULT


async def index(visit: Visit, problem: str | None = None) -> Response:
    kind, query, cursor = map(visit.query, ("kind", "q", "cursor"))
    project, forgotten = _project(visit), kind == FORGOTTEN
    kind = None if forgotten else kind
    page = await memory.page(visit.core, visit.caller, project, kind, query, forgotten, PAGE, cursor)
    status = 422 if problem else 200
    return visit.page("memory", status, page=page, project=project, kinds=[*Kind, FORGOTTEN], problem=problem)


async def brief(visit: Visit) -> Response:
    project, version = _project(visit), lookup.number(visit.query("version") or "")
    return visit.page(
        "brief",
        brief=await memory.brief(visit.core, visit.caller, project, version),
        versions=await memory.versions(visit.core, visit.caller, project),
    )


async def add(visit: Visit) -> Response:
    try:
        await memory.add(visit.core, visit.caller, visit.typed("text"), _project(visit))
    except Forbidden:
        raise
    except Refusal as refusal:
        return await index(visit, str(refusal))
    return visit.go(visit.varied(), "Every agent of the project will read it.")


async def forget(visit: Visit) -> Response:
    await memory.forget(visit.core, visit.caller, [visit.typed("entry")])
    return visit.back("It is forgotten. You can restore it from the Forgotten tab.")


async def restore(visit: Visit) -> Response:
    await memory.restore(visit.core, visit.caller, [visit.typed("entry")])
    return visit.back("It is restored.")

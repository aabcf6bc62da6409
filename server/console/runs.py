"""The list of runs, and a run's flight recorder."""

from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from scheduler.errors import NotFound
from scheduler.service import lookup, notices, overview, runs
from scheduler.service.core import Core
from scheduler.service.views import RunView
from server.console.visit import PAGE_HEADERS, Visit, get, post
from storage.runs import Status
from storage.steps import UNSETTLED

PAGE = 50
EXCERPT = 4_000  # of a step; the rest is a link away


def routes(core: Core) -> list[Route]:
    return [
        get(core, "/runs", index),
        get(core, "/runs/{run}", show),
        get(core, "/runs/{run}/output", output),
        get(core, "/runs/{run}/steps/{step}", step),
        post(core, "/runs/{run}/cancel", cancel),
        post(core, "/runs/{run}/rerun", rerun),
    ]


async def index(visit: Visit) -> Response:
    name, status, cursor = map(visit.query, ("automation", "status", "cursor"))
    return visit.page(
        "runs", page=await runs.page(visit.core, visit.caller, name, status, PAGE, cursor), statuses=Status
    )


async def show(visit: Visit) -> Response:
    """A live page asks again with `after`, the last step that can no longer change, and is sent only what follows."""
    core, caller, run_id = visit.core, visit.caller, visit.path("run")
    after = lookup.number(visit.query("after") or "") or 0
    run = await runs.follow(core, caller, run_id, after)
    return await visit.long_page(
        "run",
        run=run,
        settled=_settled(run, after),
        context=await overview.context(core, caller, run_id, EXCERPT + 1),
        notices=await notices.page(core, caller, run_id),
        excerpt=EXCERPT,
    )


def _settled(run: RunView, after: int) -> int:
    if run.status == Status.QUEUED:  # one that could not reach its model starts its record afresh
        return 0
    for each in run.steps or ():
        if each.decision in UNSETTLED:
            break
        after = each.number
    return after


async def output(visit: Visit) -> Response:
    parts = []
    offset: int | None = 0
    while offset is not None:
        run = await runs.get(visit.core, visit.caller, visit.path("run"), offset=offset)
        parts.append(run.output or "")
        offset = run.next_offset
    return PlainTextResponse("".join(parts), headers=PAGE_HEADERS)


async def step(visit: Visit) -> Response:
    number = lookup.number(visit.path("step")) or 0
    run = await runs.follow(visit.core, visit.caller, visit.path("run"), number - 1)
    if not run.steps or run.steps[0].number != number:
        raise NotFound(f"{run.run_id} has no such step.")
    return PlainTextResponse(run.steps[0].text or run.steps[0].result or "", headers=PAGE_HEADERS)


async def cancel(visit: Visit) -> Response:
    run = await runs.cancel(visit.core, visit.caller, visit.path("run"))
    return visit.go(f"/runs/{run.run_id}")


async def rerun(visit: Visit) -> Response:
    [run] = await runs.rerun(visit.core, visit.caller, [visit.path("run")])
    return visit.go(f"/runs/{run.run_id}")

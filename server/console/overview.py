"""The first page: does anything need me, what runs next, what did it cost."""

from starlette.responses import Response
from starlette.routing import Route

from scheduler.service import approvals, health, issues, overview, runs
from scheduler.service.core import Core
from server.console.visit import Visit, get

LISTED = 5
LATEST = 8


def routes(core: Core) -> list[Route]:
    return [get(core, "/", show)]


async def show(visit: Visit) -> Response:
    core, caller = visit.core, visit.caller
    return visit.page(
        "overview",
        status=await health.status(core, caller),
        approvals=await approvals.waiting(core, caller, LISTED),
        failing=await overview.failing(core, caller),
        counts=await issues.counts(core, caller),
        blocked=(await issues.page(core, caller, "blocked", limit=LISTED)).issues,
        in_review=(await issues.page(core, caller, "in_review", limit=LISTED)).issues,
        spending=await overview.spending(core, caller),
        latest=(await runs.page(core, caller, limit=LATEST)).runs,
    )

"""What became of each notice, and trying the channels."""

from starlette.responses import Response
from starlette.routing import Route

from scheduler.service import notices
from scheduler.service.core import Core
from server.console.visit import Visit, get, post

PAGE = 100


def routes(core: Core) -> list[Route]:
    return [get(core, "/notices", index), post(core, "/notices/trial", trial)]


async def index(visit: Visit) -> Response:
    return visit.page("notices", notices=await notices.page(visit.core, visit.caller, limit=PAGE))


async def trial(visit: Visit) -> Response:
    trials = await notices.trial(visit.core, visit.caller)
    report = " ".join(f"{each.channel}: {each.error or 'it works.'}" for each in trials)
    return visit.back(report, problem=any(each.error for each in trials))

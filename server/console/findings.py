"""Sources, their detectors, and what they found."""

from starlette.responses import Response
from starlette.routing import Route

from scheduler.service import findings
from scheduler.service.core import Core
from server.console.visit import Visit, get, post

PAGE = 50


def routes(core: Core) -> list[Route]:
    return [
        get(core, "/findings", show),
        post(core, "/findings/observe", observe),
        post(core, "/findings/reset", reset),
    ]


async def show(visit: Visit) -> Response:
    """The sources, one of them, or one finding. A key can hold any character, so it is not part of the path."""
    core, caller = visit.core, visit.caller
    source, state, detector, cursor = map(visit.query, ("source", "state", "detector", "cursor"))
    if source is None:
        return visit.page("sources", sources=await findings.sources(core, caller))
    if key := visit.request.query_params.get("key"):
        return visit.page("finding", finding=await findings.get(core, caller, source, key))
    return visit.page("findings", page=await findings.page(core, caller, source, state, detector, PAGE, cursor))


async def observe(visit: Visit) -> Response:
    on = bool(visit.typed("on"))
    if detector := visit.typed("detector"):
        await findings.observe_detector(visit.core, visit.caller, detector, on)
    else:
        await findings.observe_source(visit.core, visit.caller, visit.typed("source"), on)
    return visit.back()


async def reset(visit: Visit) -> Response:
    await findings.reset_detector(visit.core, visit.caller, visit.typed("detector"))
    return visit.back("The agent's change is taken back, from the next scan on.")

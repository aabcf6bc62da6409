"""What webhooks were sent, and replaying it."""

from starlette.responses import Response
from starlette.routing import Route

from scheduler.errors import Refusal
from scheduler.service import webhooks
from scheduler.service.core import Core
from server.console.visit import Visit, get, post
from storage.deliveries import Verdict

PAGE = 50


def routes(core: Core) -> list[Route]:
    return [
        get(core, "/deliveries", index),
        get(core, "/deliveries/{delivery}", show),
        post(core, "/deliveries/replay", replay),
    ]


async def index(visit: Visit) -> Response:
    name, status, cursor = map(visit.query, ("automation", "status", "cursor"))
    page = await webhooks.page(visit.core, visit.caller, name, status, PAGE, cursor)
    return visit.page("deliveries", page=page, statuses=Verdict)


async def show(visit: Visit) -> Response:
    return visit.page("delivery", delivery=await webhooks.get(visit.core, visit.caller, visit.path("delivery")))


async def replay(visit: Visit) -> Response:
    oldest_first = visit.ticked("delivery")[::-1]
    if not oldest_first:
        raise Refusal("Tick at least one delivery to replay.")
    queued = await webhooks.replay(visit.core, visit.caller, oldest_first, bool(visit.typed("dry_run")))
    if len(queued) == 1:
        return visit.go(f"/runs/{queued[0].run_id}")
    return visit.go("/runs", f"Queued {len(queued)} runs.")

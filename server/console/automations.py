"""The list of automations, and one automation's page."""

from contextlib import suppress

from starlette.responses import Response
from starlette.routing import Route

from scheduler.errors import Refusal
from scheduler.service import automations, editing, overview, runs, webhooks
from scheduler.service.core import Core
from server.console.visit import Visit, get, post

HISTORY = 40


def routes(core: Core) -> list[Route]:
    return [
        get(core, "/automations", index),
        get(core, "/automations/{name}", show),
        get(core, "/automations/{name}/", show),
        get(core, "/automations/{name}/run", show),  # where a refused message leaves the browser
        *(post(core, f"/automations/{{name}}/{each.__name__}", each) for each in (run, pause, resume, repair, rotate)),
    ]


async def index(visit: Visit) -> Response:
    listing = await overview.listing(visit.core, visit.caller, visit.query("q"), visit.query("cursor"))
    return visit.page("automations", listing=listing)


async def show(visit: Visit, problem: str | None = None) -> Response:
    core, caller, name = visit.core, visit.caller, visit.path("name")
    automation = await automations.get(core, caller, name)
    hook = None
    if automation.trigger["type"] == "webhook":
        with suppress(Refusal):  # a member does not see the URL
            hook = await webhooks.url(core, caller, name)
    return visit.page(
        "automation",
        422 if problem else 200,
        automation=automation,
        outline=await overview.outline(core, caller, name) if automation.registered else None,
        history=(await runs.page(core, caller, name, limit=HISTORY)).runs if automation.registered else [],
        hook=hook,
        problem=problem,
    )


async def run(visit: Visit) -> Response:
    message, dry_run = visit.typed("message"), bool(visit.typed("dry_run"))
    try:
        run_id = await runs.start(visit.core, visit.caller, visit.path("name"), message, dry_run)
    except Refusal as refusal:
        if not message:
            raise
        return await show(visit, str(refusal))
    return visit.go(f"/runs/{run_id}")


async def pause(visit: Visit) -> Response:
    await automations.pause(visit.core, visit.caller, visit.path("name"))
    return visit.back()


async def resume(visit: Visit) -> Response:
    await automations.resume(visit.core, visit.caller, visit.path("name"))
    return visit.back("It is switched on.")


async def repair(visit: Visit) -> Response:
    """The form names the version of the file whose mistakes were shown, so that no later edit is overwritten."""
    tried = await editing.repair(visit.core, visit.caller, visit.path("name"), visit.typed("digest") or None)
    return visit.back(tried.message, problem=not tried.repaired)


async def rotate(visit: Visit) -> Response:
    await webhooks.rotate(visit.core, visit.caller, visit.path("name"))
    return visit.back("The old URL has ended. Give the sender the new one.")

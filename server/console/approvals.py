"""Calls that wait for a person."""

import re

from starlette.responses import Response
from starlette.routing import Route

from scheduler.errors import Forbidden, Refusal
from scheduler.service import approvals
from scheduler.service.core import Core
from server.console.visit import Visit, get, post

PAGE = 50
CALL = re.compile(r"(r[0-9]{1,18}):([0-9]{1,9})")  # a run, and the step that the person was shown
DECIDED = {"approve": "Approved", "deny": "Denied"}


def routes(core: Core) -> list[Route]:
    return [get(core, "/approvals", index), post(core, "/approvals", decide)]


async def index(visit: Visit) -> Response:
    return visit.page("approvals", waiting=await approvals.waiting(visit.core, visit.caller, PAGE))


async def decide(visit: Visit) -> Response:
    """Each call stands alone: one that has moved on meanwhile does not hold up the others."""
    decision = visit.typed("decision")
    calls = [found for found in map(CALL.fullmatch, dict.fromkeys(visit.ticked("call"))) if found]
    if not calls or decision not in DECIDED:
        raise Refusal("Tick at least one call, then approve or deny.")
    decided, refusals = [], []
    for call in calls:
        try:
            await approvals.decide(visit.core, visit.caller, [call[1]], decision == "approve", int(call[2]))
            decided.append(call[1])
        except Forbidden:
            raise
        except Refusal as refusal:
            refusals.append(str(refusal))
    report = [f"{DECIDED[decision]} {', '.join(decided)}."] if decided else []
    return visit.back(" ".join(report + refusals), problem=bool(refusals))

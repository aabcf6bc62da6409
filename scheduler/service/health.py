"""How the instance is doing."""

import asyncio
import math
import secrets

from scheduler.agent.budget import daily_hold
from scheduler.config import registry
from scheduler.service.caller import Caller
from scheduler.service.core import Core
from scheduler.service.views import StatusView, Upcoming, iso
from scheduler.triggers import timetable
from scheduler.workspace.tracking import uninvited_reviewers
from storage import automations, issues, notices, requests, runs, spend
from storage.database import StoreError, Tx
from storage.runs import UNFINISHED, Status

PATIENCE = 10.0
OVERDUE = 60.0
UPCOMING = 5
PROBE = "probe"


async def status(core: Core, caller: Caller) -> StatusView:
    caller.require_person("see the status")
    server = core.settings.server
    problems = [*core.notes, *map(str, core.loaded.problems)]
    if core.store.failure:
        problems.append(str(core.store.failure))
    if server.data_dir != core.data_dir:
        problems.append(f"server.data_dir has changed, but {core.data_dir} is in use until Watchbill is restarted.")

    def read(tx: Tx) -> StatusView:
        total, scheduled, queued = automations.totals(tx)
        spent = spend.lately(tx)
        return StatusView(
            problems=[*problems, *_troubles(tx, core), *notices.problems(tx)],
            warnings=[*map(str, core.loaded.warnings), *uninvited_reviewers(tx, core.loaded.automations.values())],
            automations=total,
            scheduled=scheduled,
            slots=server.slots,
            running=runs.count(tx, Status.RUNNING),
            queued=queued,
            awaiting_input=runs.count(tx, Status.AWAITING_INPUT),
            unreviewed=sum(issues.unreviewed(tx).values()),
            usd_today=spent.usd,
            tokens_today=spent.tokens,
            daily_usd=server.daily_budget.usd,
            daily_tokens=server.daily_budget.tokens,
            observe_only=server.observe_only,
            upcoming=[Upcoming(each.name, iso(each.next_due or 0)) for each in automations.due(tx, math.inf, UPCOMING)],
        )

    return await core.store.read(read)


def _troubles(tx: Tx, core: Core) -> list[str]:
    found = []
    for entry in automations.troubled(tx):
        automation = registry.definition(tx, entry.definition)
        if entry.paused_by == "breaker":
            found.append(f"{entry.name} was paused after failing again and again. Mend it, then `watchbill resume` it.")
        elif entry.timetable == automations.SET_ASIDE:
            found.append(timetable.SET_ASIDE.format(entry.name))
        elif entry.offline_since and (entry.offline_until or 0) > tx.now:
            found.append(f"{entry.name} has not reached its model or a connector since {iso(entry.offline_since)}.")
        elif entry.queued and automation.needs_model and (hold := daily_hold(tx, core.settings, automation)):
            found.append(hold.message)
    return list(dict.fromkeys(found))


async def stalled(core: Core, caller: Caller) -> str | None:
    """What keeps the instance from doing its work, if anything does."""

    def probe(tx: Tx) -> float | None:
        if core.store.failure:  # only a real write can show that it is over
            requests.remember(tx, caller.id, PROBE, secrets.token_hex(), 0)
            tx.signal(PROBE)
        return automations.next_due(tx)

    try:
        async with asyncio.timeout(PATIENCE):
            due = await core.store.write(probe)
    except (StoreError, TimeoutError):
        return "The store takes no writes."
    return "The scheduling loop is behind." if due is not None and due < core.clock.now() - OVERDUE else None


async def idle(core: Core, caller: Caller) -> bool:
    """Whether nothing is scheduled, hooked or queued."""

    def read(tx: Tx) -> bool:
        if (
            automations.next_due(tx) is not None
            or notices.pending(tx)
            or any(runs.count(tx, each) for each in UNFINISHED)
        ):
            return False
        return not any(registry.definition(tx, each.definition).webhook for each in automations.every(tx))

    return await core.store.read(read)

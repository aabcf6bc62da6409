"""Figures and summaries for a person who looks over the whole instance."""

import shlex
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

from scheduler.config import registry
from scheduler.config.automation import Agent, Budget
from scheduler.service import automations as automation_service
from scheduler.service import lookup
from scheduler.service.caller import Caller
from scheduler.service.core import Core
from scheduler.service.run_views import view
from scheduler.service.views import AgentView, RunView
from scheduler.zones import instant, machine_zone
from storage import automations, overview, runs, spend
from storage.database import Tx
from storage.runs import Status

DAYS = 14
LISTED = 5
STRIP = 12


@dataclass(frozen=True, slots=True)
class Spending:
    days: dict[date, float]  # by the machine's calendar, ending today
    spenders: dict[str, float]  # in the last 24 hours


@dataclass(frozen=True, slots=True)
class Listed:
    automation: AgentView
    exposed: bool
    last_was_dry: bool
    latest: list[str]  # the outcome, or else the status, of its latest real runs, the oldest first


@dataclass(frozen=True, slots=True)
class Listing:
    rows: list[Listed]
    unregistered: list[str]  # in the file, and never yet valid
    next_cursor: str | None


@dataclass(frozen=True, slots=True)
class Outline:
    """What an automation does, without its secrets."""

    command: str | None
    agents: tuple[Agent, ...]
    contract: dict[str, str]
    approve: tuple[str, ...]
    budget: Budget
    scans: bool
    dream: bool


async def waiting(core: Core, caller: Caller) -> int:
    """How many runs wait for approval."""
    caller.require_person("count approvals")
    return await core.store.read(runs.count, Status.AWAITING_INPUT)


async def failing(core: Core, caller: Caller) -> list[RunView]:
    """Failures that still stand, and that the board does not show. A success or a pause ends one."""
    caller.require_person("see the overview")

    def read(tx: Tx) -> list[RunView]:
        found = (runs.get(tx, run_id) for run_id in overview.failing(tx, LISTED))
        return [view(tx, caller, core.base_url, run) for run in found if run]

    return await core.store.read(read)


async def spending(core: Core, caller: Caller) -> Spending:
    caller.require_person("see what was spent")
    zone = machine_zone()

    def cost(tx: Tx, day: date) -> float:
        midnight = datetime.combine(day, time())
        return overview.spent_between(tx, instant(midnight, zone), instant(midnight + timedelta(1), zone))

    def read(tx: Tx) -> Spending:
        today = datetime.fromtimestamp(tx.now, zone).date()
        days = [today - timedelta(back) for back in reversed(range(DAYS))]
        spenders = overview.spenders(tx, tx.now - spend.DAY - spend.PERIOD, LISTED)
        return Spending({day: cost(tx, day) for day in days}, spenders)

    return await core.store.read(read)


async def listing(core: Core, caller: Caller, query: str | None = None, cursor: str | None = None) -> Listing:
    caller.require_person("list every automation")
    page = await automation_service.page(core, caller, query, cursor=cursor)

    def row(tx: Tx, each: AgentView) -> Listed:
        latest = [outcome or status for status, outcome, *_ in reversed(runs.record(tx, each.name, STRIP))]
        entry = automations.require(tx, each.name)
        last = runs.get(tx, entry.last_run) if entry.last_run else None
        return Listed(each, bool(entry.exposed), bool(last and last.dry_run), latest)

    def read(tx: Tx) -> Listing:
        broken = () if query or cursor else core.loaded.broken
        unregistered = sorted(name for name in broken if not automations.get(tx, name))
        return Listing([row(tx, each) for each in page.agents], unregistered, page.next_cursor)

    return await core.store.read(read)


async def outline(core: Core, caller: Caller, name: str) -> Outline:
    caller.require_person("read a definition")
    found = await core.store.read(lambda tx: registry.definition(tx, lookup.automation(tx, caller, name).definition))
    command = found.command
    if isinstance(command, tuple):  # once quoted, a secret may no longer be recognised
        command = shlex.join(map(core.scrub, command))
    return Outline(
        command=command and core.scrub(command),
        agents=tuple(agent.model_copy(update={"prompt": core.scrub(agent.prompt)}) for agent in found.agents),
        contract={term: core.scrub(text) for term, text in found.contract if text},
        approve=found.approve,
        budget=found.budget,
        scans=found.scan is not None,
        dream=found.dream,
    )


async def context(core: Core, caller: Caller, run_id: str, length: int) -> str | None:
    """The start of the message that a run was started with."""
    caller.require_person("read a run's context")
    return await core.store.read(lambda tx: runs.text(tx, lookup.run(tx, caller, run_id).id, "context", 0, length))

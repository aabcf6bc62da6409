"""Listing, pausing and resuming automations."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence

from pydantic import JsonValue

from scheduler.agent import providers
from scheduler.config import registry
from scheduler.config.automation import Automation
from scheduler.errors import NotReady
from scheduler.service import lookup
from scheduler.service.caller import Caller
from scheduler.service.core import Core
from scheduler.service.views import AgentPage, AgentView, AutomationView, LastRun, Record, iso
from scheduler.triggers import registration, timetable
from storage import automations, issues, runs
from storage.automations import Entry
from storage.database import Tx
from storage.runs import Status

RECORD_LENGTH = 20
MAX_WORDS = 10
DRIFT = "Its latest edit is broken, so the last valid definition is in force."
DIFFERS = "Another node has registered a different definition, which is in force."


async def page(
    core: Core, caller: Caller, query: str | None = None, limit: int = 50, cursor: str | None = None
) -> AgentPage:
    """In the order of their names. Each word of `query` must be in the name or the description."""
    size, words, after = lookup.page_size(limit), core.scrub(query or "").split()[:MAX_WORDS], core.scrub(cursor or "")

    def read(tx: Tx) -> AgentPage:
        entries = automations.page(
            tx, exposed_only=not caller.is_person, among=caller.agents, words=words, after=after, limit=size + 1
        )
        agents = list(_agents(tx, core, caller, entries[:size]))
        return AgentPage(agents, agents[-1].name if len(entries) > size else None)

    return await core.store.read(read)


async def every(core: Core, caller: Caller) -> list[AutomationView]:
    caller.require_person("list every automation")

    def read(tx: Tx) -> list[AutomationView]:
        views = _described(tx, core, caller, automations.every(tx))
        unregistered = core.loaded.broken - {each.name for each in views}
        return sorted([*views, *(_unregistered(core, name) for name in unregistered)], key=lambda each: each.name)

    return await core.store.read(read)


async def get(core: Core, caller: Caller, name: str) -> AutomationView:
    caller.require_person("read an automation's record")

    def read(tx: Tx) -> AutomationView:
        if name in core.loaded.broken and not automations.get(tx, name):
            return _unregistered(core, name)
        return _described(tx, core, caller, [lookup.automation(tx, caller, name)])[0]

    return await core.store.read(read)


async def pause(core: Core, caller: Caller, name: str) -> AutomationView:
    caller.require_admin("pause an automation")
    await core.store.write(_set_paused, caller, name, "command")
    return await get(core, caller, name)


async def resume(core: Core, caller: Caller, name: str) -> AutomationView:
    """Switch it on, however it was paused. The file is the truth, so `paused` and `draft` are taken out of it."""
    caller.require_admin("resume an automation")
    if (await core.store.read(lookup.automation, caller, name)).paused_in_file:
        from scheduler.config import editing  # tomlkit is slow to import

        table, digest = await asyncio.to_thread(editing.read_table, core.config, name)
        switched_on = {key: value for key, value in table.items() if key not in ("paused", "draft")}
        await asyncio.to_thread(editing.save_automation, core.config, name, switched_on, digest)
        await core.reload()
    await core.store.write(_set_paused, caller, name, None)
    return await get(core, caller, name)


def _set_paused(tx: Tx, caller: Caller, name: str, by: str | None) -> None:
    automations.set_paused_by(tx, lookup.automation(tx, caller, name).name, by)
    registration.apply(tx, name)


def _agents(tx: Tx, core: Core, caller: Caller, entries: Sequence[Entry]) -> Iterator[AgentView]:
    latest = {
        run_id: LastRun(runs.label(run_id), status, outcome, iso(finished_at))
        for run_id, status, outcome, finished_at in runs.briefly(tx, [each.last_run or 0 for each in entries])
    }
    lacks: dict[str | None, str | None] = {}
    warnings = {each.automation: each.message for each in reversed(core.loaded.warnings)}
    for entry in entries:
        automation = registry.definition(tx, entry.definition)
        yield AgentView(
            name=entry.name,
            description=automation.description,
            default_context=automation.default_context,
            paused=entry.paused,
            problem=_fault(core, caller, entry) or _lack(core, automation, lacks) or warnings.get(entry.name),
            last_run=latest.get(entry.last_run),
            trigger=_trigger(automation, entry),
        )


def _trigger(automation: Automation, entry: Entry) -> dict[str, JsonValue]:
    trigger: dict[str, JsonValue] = {"type": automation.trigger}
    if schedule := automation.schedule:
        trigger |= {"cron": schedule.cron, "timezone": schedule.timezone, "next_run": iso(entry.next_due)}
        if schedule.at is not None:
            trigger |= {"at": iso(schedule.at), "expired": entry.active and entry.next_due is None}
    elif automation.webhook:
        trigger |= automation.webhook.described()
    return trigger


def _fault(core: Core, caller: Caller, entry: Entry) -> str | None:
    if _is_broken(core, entry.name):
        # The file's mistakes may name what is not exposed.
        return f"{DRIFT} {_mistakes(core, entry.name) if caller.is_person else '`watchbill check` says why.'}"
    if entry.name in core.differing:
        return DIFFERS
    return timetable.SET_ASIDE.format(entry.name) if entry.timetable == automations.SET_ASIDE else None


def _lack(core: Core, automation: Automation, lacks: dict[str | None, str | None]) -> str | None:
    """`lacks` remembers what each model is missing, for the length of one listing."""
    models = [agent.model for agent in automation.agents]
    for model in models or ([automation.model] if automation.needs_model else []):
        if model not in lacks:
            try:
                lacks[model] = providers.missing(core.settings.model(model), core.environment, core.data_dir)
            except NotReady as error:
                lacks[model] = str(error)
        if lacks[model]:
            return lacks[model]
    return None


def _is_broken(core: Core, name: str) -> bool:
    return not core.loaded.readable or name in core.loaded.broken


def _mistakes(core: Core, name: str) -> str:
    return " ".join(str(each) for each in core.loaded.problems if each.automation == name or not core.loaded.readable)


def _described(tx: Tx, core: Core, caller: Caller, entries: Sequence[Entry]) -> list[AutomationView]:
    views, unreviewed = [], issues.unreviewed(tx)
    for entry, agent in zip(entries, _agents(tx, core, caller, entries), strict=True):
        automation = registry.definition(tx, entry.definition)
        after: dict[str, JsonValue] = {"after": [*automation.after]} if automation.after else {}
        views.append(
            AutomationView(
                *(agent.name, agent.description, agent.default_context, agent.paused, agent.problem, agent.last_run),
                trigger=agent.trigger | after,
                exposed=automation.expose,
                project=automation.project,
                paused_by=entry.paused_by or ("file" if entry.paused_in_file else None),
                observe_only=automation.observe_only or core.settings.server.observe_only,
                registered=True,
                drift=_is_broken(core, entry.name) or entry.name in core.differing,
                queued=entry.queued,
                record=_record(tx, entry, unreviewed.get(entry.name, 0)),
            )
        )
    return views


def _record(tx: Tx, entry: Entry, unreviewed: int) -> Record:
    latest = runs.record(tx, entry.name, RECORD_LENGTH) if entry.last_run else []
    reasons = Counter(reason for status, _, reason, _ in latest if status in (Status.FAILED, Status.SKIPPED))
    repeated = [reason for reason, count in reasons.most_common() if count > 1 and reason != "filtered"]
    costs = [usd for *_, usd in latest]
    outcomes = Counter(outcome or status for status, outcome, _, _ in latest)
    return Record(dict(outcomes), next(iter(repeated), None), None if None in costs else sum(costs), unreviewed)


def _unregistered(core: Core, name: str) -> AutomationView:
    return AutomationView(
        *(name, "", None, False, _mistakes(core, name), None),
        trigger={"type": "on_demand"},
        exposed=False,
        project="default",
        paused_by=None,
        observe_only=False,
        registered=False,
        drift=True,
        queued=0,
        record=Record({}, None, 0.0, 0),
    )

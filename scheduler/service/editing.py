"""Changing automations in the configuration file, for admins. The file stays the truth."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pydantic import JsonValue

from scheduler.agent.readiness import tools_of
from scheduler.config import registry
from scheduler.config.automation import Schedule
from scheduler.config.editing import Invalid, read_table, remove_automation, save_automation
from scheduler.config.entries import ScheduleEntry
from scheduler.config.problems import Report
from scheduler.config.restoring import restored
from scheduler.config.triggers import build_schedule
from scheduler.config.values import Effect
from scheduler.cron import Cron, Quick, quick_form
from scheduler.errors import NotFound, NotReady, Refusal, Unreachable
from scheduler.service.caller import Caller
from scheduler.service.core import Core
from scheduler.tools.toolsets import TOOLSETS
from scheduler.zones import zone
from storage import automations

HIDDEN = "(hidden)"  # stands for a secret that is written out in the file; saving it keeps that secret
TRIGGERS = ("schedule", "webhook", "after")
FIRES_SHOWN = 5
COPIES = "replaced"

Keys = dict[str, JsonValue]


@dataclass(frozen=True, slots=True)
class Written:
    table: Keys
    digest: str  # of the whole file; hand it back to save


@dataclass(frozen=True, slots=True)
class Fire:
    local: str
    utc: str


@dataclass(frozen=True, slots=True)
class Preview:
    words: str
    cron: str | None  # as it is stored; None for a single time
    quick: Quick | None
    timezone: str
    fires: list[Fire]


@dataclass(frozen=True, slots=True)
class ToolView:
    name: str
    description: str
    effect: Effect


@dataclass(frozen=True, slots=True)
class Repair:
    repaired: bool  # the file and the registered definition agree
    message: str
    problems: list[str]
    offer: str | None = None  # pass it as `restore` to have the last valid definition written back
    copy: str | None = None  # where the replaced file is kept


async def read(core: Core, caller: Caller, name: str) -> Written:
    """An automation's keys as the file has them, valid or not."""
    caller.require_admin("edit an automation")
    table, digest = await asyncio.to_thread(read_table, core.config, name)
    if isinstance(webhook := table.get("webhook"), dict) and is_literal(str(webhook.get("secret", ""))):
        webhook["secret"] = HIDDEN
    return Written(table, digest)


def is_literal(secret: str) -> bool:
    return bool(secret) and not re.fullmatch(r"\$\{\w+\}", secret)


async def create(core: Core, caller: Caller, name: str, table: Keys) -> None:
    """With an automatic trigger it starts paused, so that it can be tried first."""
    caller.require_admin("create an automation")
    _check_ahead(core, name, table)
    paused: Keys = {"paused": True} if any(trigger in table for trigger in TRIGGERS) else {}
    await asyncio.to_thread(save_automation, core.config, name, table | paused, None, create=True)
    await core.reload()


async def save(core: Core, caller: Caller, name: str, table: Keys, digest: str) -> None:
    """Make the automation's keys exactly `table`, unless the file has changed since `digest`."""
    caller.require_admin("edit an automation")
    before, _ = await asyncio.to_thread(read_table, core.config, name)
    webhook, former = table.get("webhook"), before.get("webhook")
    if isinstance(webhook, dict) and webhook.get("secret") == HIDDEN:
        table = table | {"webhook": webhook | {"secret": former.get("secret") if isinstance(former, dict) else None}}
    if table.get("schedule") != before.get("schedule"):
        _check_ahead(core, name, table)
    await asyncio.to_thread(save_automation, core.config, name, table, digest)
    await core.reload()


async def remove(core: Core, caller: Caller, name: str, digest: str) -> None:
    caller.require_admin("remove an automation")
    await asyncio.to_thread(remove_automation, core.config, name, digest)
    await core.reload()


async def preview(core: Core, caller: Caller, schedule: Keys) -> Preview:
    """What a schedule table would do. Raises Invalid."""
    caller.require_admin("preview a schedule")
    report, now = Report(core.config, "schedule"), core.clock.now()
    built = _schedule(schedule, now, report)
    if built is None or report.problems:
        raise Invalid(report.problems)
    if built.cron is None:
        fire = _fire(built.at or now, built.timezone)
        return Preview(f"Once, on {fire.local}", None, None, built.timezone, [fire])
    cron = Cron.parse(built.cron, built.timezone)
    fires = [_fire(now := cron.next_after(now), built.timezone) for _ in range(FIRES_SHOWN)]
    return Preview(cron.describe(), built.cron, quick_form(built.cron), built.timezone, fires)


async def toolsets(core: Core, caller: Caller) -> list[str]:
    caller.require_admin("list the tools that can be granted")
    return [*core.settings.connectors, *TOOLSETS]


async def tools(core: Core, caller: Caller, toolset: str) -> list[ToolView]:
    """One toolset at a time, since asking a connector starts it."""
    if toolset not in await toolsets(core, caller):
        raise NotFound(f"There is no connector or built-in toolset {toolset[:100]!r}.")
    try:
        found = await tools_of(core.means, core.settings, toolset)
    except (NotReady, Unreachable) as error:
        raise Refusal(core.scrub(str(error))) from error
    return [ToolView(tool.name, core.scrub(tool.description), tool.effect) for tool in found]


async def repair(core: Core, caller: Caller, name: str, restore: str | None = None) -> Repair:
    """Register the file again. If the automation's entry is still broken, offer to put the last valid one back."""
    caller.require_admin("repair an automation")
    await core.repair()
    loaded = core.loaded
    problems = [core.scrub(str(each)) for each in loaded.problems if each.automation == name or not loaded.readable]
    if not loaded.readable:
        return Repair(False, "The file as a whole cannot be read. Correct it by hand.", problems)
    if name not in loaded.broken:
        return Repair(True, "The file is registered again, and nothing differs.", [])
    table = await _last_valid(core, name)
    if table is None:
        return Repair(False, "There is no valid definition that could be put back. Correct the entry.", problems)
    if restore is None:
        return Repair(False, "The file's entry is still broken.", problems, offer=loaded.digest)
    copy = _copy_path(core)
    await asyncio.to_thread(save_automation, core.config, name, table, restore, copy=copy)
    await core.reload()
    message = f"The last valid definition is back in the file. The file as it was is kept at {copy}."
    return Repair(True, message, [], copy=str(copy))


async def _last_valid(core: Core, name: str) -> Keys | None:
    entry = await core.store.read(automations.get, name)
    if entry is None or entry.removed_at is not None:
        return None
    automation = await core.store.read(registry.definition, entry.definition)
    with suppress(NotFound):  # a dream has no table of its own
        written, _ = await asyncio.to_thread(read_table, core.config, name)
        return await asyncio.to_thread(restored, automation, written, core.settings.defaults, core.config)
    return None


def _copy_path(core: Core) -> Path:
    """In the data folder, which is private, because the file may hold secrets."""
    when = datetime.fromtimestamp(core.clock.now(), UTC)
    return core.data_dir / COPIES / f"{when:%Y%m%dT%H%M%SZ}-{core.loaded.digest[:8]}-{core.config.name}"


def _check_ahead(core: Core, name: str, table: Keys) -> None:
    """The file may hold a time that has passed, but nobody means to enter one."""
    if isinstance(schedule := table.get("schedule"), dict) and "at" in schedule:
        report = Report(core.config, f"automations.{name}.schedule", name)
        _schedule(schedule, core.clock.now(), report)
        if report.problems:
            raise Invalid(report.problems)


def _schedule(table: Mapping[str, JsonValue], now: float, report: Report) -> Schedule | None:
    entry = report.validate(ScheduleEntry, table)
    schedule = build_schedule(entry, table, report) if entry else None
    if schedule and schedule.at is not None and schedule.at <= now:
        report.add("at", f"This time has passed: it is now {_fire(now, schedule.timezone).local}. Choose a later one.")
    return schedule


def _fire(at: float, timezone: str) -> Fire:
    local, utc = datetime.fromtimestamp(at, zone(timezone)), datetime.fromtimestamp(at, UTC)
    return Fire(f"{local:%a} {local.day} {local:%b %Y, %H:%M %Z}", f"{utc:%a %H:%M}")

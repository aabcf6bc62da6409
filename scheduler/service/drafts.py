"""Automations that an assistant proposes. A draft does nothing until a person switches it on."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from pydantic import JsonValue

from scheduler.config.automation import Schedule
from scheduler.config.values import matches
from scheduler.cron import Cron, ScheduleError
from scheduler.errors import Forbidden, Full, Refusal
from scheduler.service.caller import Caller
from scheduler.service.core import Core
from scheduler.service.views import iso
from scheduler.zones import instant, zone
from storage import automations

LONGEST = {"name": 100, "description": 1_000, "prompt": 20_000}
MOST_TOOLS = 100
MOST_WAITING = 50
FIRES_SHOWN = 3


@dataclass(frozen=True, slots=True)
class DraftView:
    name: str
    description: str
    paused: bool
    tools: list[str]
    trigger: dict[str, JsonValue]
    next_fires: list[str]  # once it is switched on
    message: str


async def create(
    core: Core,
    caller: Caller,
    name: str,
    description: str,
    prompt: str,
    tools: Sequence[str] = (),
    cron: str | None = None,
    at: str | None = None,
    timezone: str | None = None,
) -> DraftView:
    if not core.settings.assistant.may_draft:
        raise Forbidden("Drafting is off. The owner can set may_draft = true under [assistant].")
    if caller.agents is not None:
        raise Forbidden("This connection is limited to chosen agents, so it cannot add one. Ask the owner.")
    for key, text in {"name": name, "description": description, "prompt": prompt}.items():
        if len(text) > LONGEST[key]:
            raise Refusal(f"The {key} of a draft may have at most {LONGEST[key]:,} characters. Shorten it.")
    _check_grants(tools, core.settings.assistant.may_grant)
    table: dict[str, JsonValue] = {"description": core.scrub(description), "prompt": core.scrub(prompt)}
    table |= {"tools": list(tools)} if tools else {}
    table |= {"expose": True, "paused": True, "draft": True}
    if cron or at:
        table["schedule"] = _schedule(cron, at, timezone, core.clock.now())

    await _save(core, name, table)
    draft = core.loaded.automations.get(name)
    if draft is None:
        raise Refusal("The configuration file was changed just after the draft was written. Ask the owner to check it.")
    trigger, fires = _preview(draft.schedule, core.clock.now())
    message = f"Saved, and paused. Ask the user to review it, and to switch it on with `watchbill resume {name}`."
    return DraftView(name, draft.description, True, list(draft.tools), trigger, fires, message)


def _check_grants(tools: Sequence[str], allowed: Sequence[str]) -> None:
    if len(tools) > MOST_TOOLS:
        raise Refusal(f"A draft may name at most {MOST_TOOLS} tools. Use a pattern, or name fewer.")
    if beyond := [pattern for pattern in tools if not any(_within(pattern, grant) for grant in allowed)]:
        choice = f"It may use: {', '.join(allowed)}." if allowed else "It may use no tools."
        raise Forbidden(f"A draft may not use {', '.join(beyond)}. {choice} The owner sets that with may_grant.")


def _within(pattern: str, grant: str) -> bool:
    """Whether `grant` covers all that `pattern` does. Matching one against the other proves that only for `*`."""
    provable = not {*"*?["} & {*pattern} or not {*"?["} & {*pattern, *grant}
    return pattern == grant or (provable and matches([grant], pattern))


def _schedule(cron: str | None, at: str | None, timezone: str | None, now: float) -> dict[str, JsonValue]:
    if cron and at:
        raise Refusal("Give cron for a repeating schedule or at for a single time, not both.")
    if not timezone:
        raise Refusal("A schedule needs a timezone, such as Europe/Berlin. Ask the user for theirs.")
    if at is None or cron:
        return {"cron": cron, "timezone": timezone}
    try:
        when = instant(datetime.fromisoformat(at), zone(timezone))
    except ScheduleError as error:
        raise Refusal(str(error)) from None
    except (ValueError, OverflowError):
        raise Refusal("`at` must be a date and time such as 2031-03-23T09:00:00.") from None
    if when <= now:
        raise Refusal(f"{at} is in the past: it is now {iso(now)}. Give a later time.")
    return {"at": at, "timezone": timezone}


async def _save(core: Core, name: str, table: dict[str, JsonValue]) -> None:
    from scheduler.config import editing  # tomlkit, which most daemons never need

    written = None
    with suppress(Refusal):
        written, _ = await asyncio.to_thread(editing.read_table, core.config, name)
    if written != table:  # the same draft again, as after a lost answer, is the first one
        await _check_room(core, name)
        await asyncio.to_thread(editing.save_automation, core.config, name, table, None, create=True)
    await core.reload()


async def _check_room(core: Core, name: str) -> None:
    loaded = core.loaded
    # A removed automation keeps its name too: a draft is exposed, and would lay its history open.
    registered = await core.store.read(automations.get, name)
    if registered or name in loaded.broken:
        raise Refusal(f"The name '{name}' cannot be used, and a draft replaces nothing. Choose another name.")
    if not loaded.readable:
        raise Refusal("The configuration file has a mistake, so nothing can be added. Ask the owner to correct it.")
    if sum(each.draft for each in loaded.automations.values()) >= MOST_WAITING:
        raise Full(f"{MOST_WAITING} drafts already wait for a person, which is the limit. Ask the user to review them.")


def _preview(schedule: Schedule | None, now: float) -> tuple[dict[str, JsonValue], list[str]]:
    if schedule is None:
        return {"type": "on_demand"}, []
    trigger: dict[str, JsonValue] = {"type": "schedule", "cron": schedule.cron, "timezone": schedule.timezone}
    if schedule.cron is None:
        return trigger | {"at": iso(schedule.at)}, [iso(schedule.at or now)]
    cron = Cron.parse(schedule.cron, schedule.timezone)
    fires = [iso(now := cron.next_after(now)) for _ in range(FIRES_SHOWN)]
    return trigger | {"in_words": cron.describe()}, fires

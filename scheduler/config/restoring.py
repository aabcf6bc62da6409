"""Writes a stored definition out as a table again, keeping whatever the file still says rightly in its own words."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from scheduler.config.automation import Automation
from scheduler.config.building import build_automation
from scheduler.config.entries import AutomationEntry
from scheduler.config.files import Files
from scheduler.config.problems import Report
from scheduler.config.settings import Defaults
from scheduler.config.values import format_duration
from scheduler.zones import zone

Keys = dict[str, Any]

# Keys that say one thing in different ways, and so are tried together.
_ALTERNATIVES = (
    ("prompt", "prompt_file"),
    ("schema", "schema_file"),
    ("example", "example_file"),
    ("cron", "days", "time", "hours", "at"),
)


def restored(automation: Automation, written: JsonValue, defaults: Defaults, path: Path) -> dict[str, JsonValue] | None:
    """None if no table gives that definition, as when a skill's folder has gone."""
    files, own = Files(path.parent), written if isinstance(written, dict) else {}
    table = _spelt_out(automation, own)

    def is_faithful() -> bool:
        report = Report(path)
        entry = report.validate(AutomationEntry, table)
        built = entry and build_automation(automation.name, entry, table, defaults, files, report)
        return not report.problems and built is not None and built.model_dump() == automation.model_dump()

    if not is_faithful():
        return None
    _prefer(own, table, is_faithful)
    return table


def _prefer(written: Keys, table: Keys, is_faithful: Callable[[], bool]) -> None:
    """Take each key as the file has it, or lacks it, wherever that means the same."""
    for keys in dict.fromkeys(map(_with_alternatives, [*table, *written])):
        before = dict(table)
        for key in keys:
            table.pop(key, None)
        table.update({key: deepcopy(written[key]) for key in keys if key in written})
        if not is_faithful():
            table.clear()
            table.update(before)
            for key in keys:
                for theirs, ours in _inner_tables(written.get(key), table.get(key)):
                    _prefer(theirs, ours, is_faithful)


def _with_alternatives(key: str) -> tuple[str, ...]:
    return next((keys for keys in _ALTERNATIVES if key in keys), (key,))


def _inner_tables(written: object, ours: object) -> Iterator[tuple[Keys, Keys]]:
    if isinstance(ours, dict):
        yield written if isinstance(written, dict) else {}, ours
    elif isinstance(ours, list):
        for index, item in enumerate(ours):
            yield from _inner_tables(_item(written, index), item)


def _item(items: object, index: int) -> object:
    return items[index] if isinstance(items, list) and index < len(items) else None


def _spelt_out(automation: Automation, written: Keys) -> Keys:
    table = automation.model_dump(mode="json", exclude={"name", "dream"}, exclude_none=True)
    _as_agent(table, written)
    table["patience"] = "forever" if automation.patience is None else format_duration(automation.patience)
    if automation.approval_timeout is not None:
        table["approval_timeout"] = format_duration(automation.approval_timeout)
    if automation.command is None:
        del table["cwd"], table["command_effect"]
    if (schedule := automation.schedule) and schedule.at is not None:
        table["schedule"]["at"] = datetime.fromtimestamp(schedule.at, zone(schedule.timezone)).isoformat()
    for index, member in enumerate(table["crew"]):
        member["prompt"] = member["prompt"].removeprefix(f"{automation.prompt}\n\n")
        _as_agent(member, _item(written.get("crew"), index))
    if not automation.crew:
        del table["crew"]
    return table


def _as_agent(table: Keys, written: object) -> None:
    table["budget"]["time"] = format_duration(table["budget"]["time"])
    # A definition holds what its skills say, but not where they came from.
    if table["skills"]:
        del table["skills"]
        if isinstance(written, dict) and "skills" in written:
            table["skills"] = written["skills"]

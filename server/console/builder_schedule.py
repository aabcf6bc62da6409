"""The schedule editor's three modes, and the keys that each writes."""

from collections.abc import Mapping
from contextlib import suppress

from pydantic import JsonValue

from scheduler.config.entries import ScheduleEntry
from scheduler.cron import Quick, quick_cron, quick_form
from scheduler.zones import machine_zone, zone
from server.console.builder_fields import LINE, items, lines

Keys = dict[str, JsonValue]
Values = Mapping[str, str]

MODES = {"quick": ("days", "time", "hours"), "cron": ("cron",), "once": ("at",)}
DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_KEYS = ("days", "time", "hours", "cron", "at", "timezone")
_STARTER: Keys = {"days": ["mon-fri"], "time": "09:00"}


class Incomplete(ValueError):
    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.control = f"schedule.{key}"


def show(written: JsonValue) -> dict[str, str]:
    """Every mode that can express the schedule is filled in, so that switching between them changes nothing."""
    # What is not a table is most likely a bare cron expression, which the starter must not replace.
    stand_in: Keys = {"cron": written} if written else _STARTER
    table = written if isinstance(written, dict) else stand_in | {"timezone": machine_zone().key}
    values = {key: LINE.show(table.get(key)) for key in ("cron", "timezone")}
    if "time" in table and "cron" not in table:
        with suppress(ValueError):
            entry = ScheduleEntry.model_validate(_only(table, "quick") | {"timezone": "UTC"})
            values["cron"] = quick_cron(entry.days, entry.time or "", entry.hours)
    if quick := quick_form(values["cron"]):
        values |= quick_values(quick)
    if "at" in table:
        values["at"] = _local_time(table)
    values["mode"] = "once" if "at" in table else "cron" if values["cron"] and not quick else "quick"
    return {f"schedule.{key}": text for key, text in values.items()}


def quick_values(quick: Quick) -> dict[str, str]:
    """The time's own hour is not ticked: it always fires, and must not linger when the time is changed."""
    hours = [str(hour) for hour in quick.hours if hour != int(quick.time[:2])]
    return {"days": "\n".join(sorted(quick.days)), "time": quick.time, "hours": "\n".join(sorted(hours))}


def typed(values: Values) -> Keys:
    """The schedule that the chosen mode describes. Raises Incomplete."""
    mode, text = values.get("schedule.mode", ""), {key: values.get(f"schedule.{key}", "").strip() for key in _KEYS}
    table: Keys = {}
    if mode == "quick":
        days = lines(text["days"])
        if not text["time"]:
            raise Incomplete("time", "Choose a time.")
        if not days:
            raise Incomplete("days", "Choose at least one day.")
        if len(days) < len(DAYS):
            table["days"] = [day for day in DAYS if day in days]
        table["time"] = text["time"]
        if hours := sorted(int(hour) for hour in lines(text["hours"]) if hour.isdecimal()):
            table["hours"] = [*hours]
    else:
        key, wanted = ("at", "Choose a date and time.") if mode == "once" else ("cron", "Write five fields.")
        if not text[key]:
            raise Incomplete(key, wanted)
        table[key] = text[key]
    return table | {"timezone": text["timezone"]}


def previewed(values: Values, stored_cron: str) -> Keys:
    """Quick mode would spell the stored cron in its own way, but leaves it alone while it says the same."""
    table, quick = typed(values), quick_form(stored_cron)
    if (
        quick
        and "time" in table
        and all(values.get(f"schedule.{key}") == text for key, text in quick_values(quick).items())
    ):
        return {"cron": stored_cron, "timezone": table["timezone"]}
    return table


def edited(written: JsonValue, shown: Values, values: Values) -> Keys:
    """The schedule's table after the edit. A mode that was only looked at leaves it as it is written."""
    wanted = typed(values)
    if not isinstance(written, dict) or not written:
        return wanted
    table, mode = dict(written), next(mode for mode in MODES if _only(wanted, mode))
    changed = {key for key in _KEYS if values.get(f"schedule.{key}", "") != shown.get(f"schedule.{key}", "")}
    if "timezone" in changed:
        table["timezone"] = wanted["timezone"]
        changed.add("at")  # one with an offset of its own would ignore the new zone
    if changed.isdisjoint(MODES[mode]) and sum(bool(_only(table, each)) for each in MODES) == 1:
        return table
    if not _only(table, mode) or not shown.get(f"schedule.{MODES[mode][0]}"):
        changed.update(MODES[mode])
    elif "time" in changed and items(table.get("hours")):
        changed.add("hours")  # they may name the former time's hour
    for each, keys in MODES.items():
        for key in keys:
            if key in changed and key in wanted:
                table[key] = wanted[key]
            elif key in changed or each != mode:
                table.pop(key, None)
    return table


def _only(table: Keys, mode: str) -> Keys:
    return {key: table[key] for key in MODES[mode] if key in table}


def _local_time(table: Keys) -> str:
    try:
        entry = ScheduleEntry.model_validate({"at": table["at"], "timezone": table.get("timezone")})
    except ValueError:
        return ""
    at = entry.at
    assert at
    local = (at.astimezone(zone(entry.timezone)) if at.tzinfo else at).replace(tzinfo=None)
    return local.isoformat(timespec="seconds" if local.second else "minutes")

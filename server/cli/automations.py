"""The registered automations: how each is doing, and switching them off and on."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

from server.cli.options import Json, call, config_file
from server.cli.output import Styled, ago, bold, count, dollars, print_json, say, short_path, state, table

Automation = Mapping[str, Any]  # the JSON of the daemon's view
Name = Annotated[str, typer.Argument(metavar="NAME", help="The automation.")]


def list_automations(as_json: Json = False) -> None:
    """List the automations, each with its record at a glance."""
    automations = call("automations.every")
    if as_json:
        print_json(automations)
        return
    headings = ("automation", "trigger", "state", "last run", "cost", "recent runs")
    table(headings, map(_row, automations), f"No automations yet. Add one to {short_path(config_file())}.")
    if notes := [(each["name"], note) for each in automations for note in _notes(each)]:
        say()
    for name, note in notes:
        say(bold(name), ": ", note)


def _row(automation: Automation) -> tuple[object, ...]:
    last, record = automation["last_run"], automation["record"]
    result = last and state(last["outcome"] or last["status"])
    return (
        automation["name"],
        _trigger(automation),
        _state(automation),
        last and Styled(f"{result.text} {ago(last['finished_at']) if last['finished_at'] else ''}", result.colour),
        dollars(record["usd"]) if record["usd"] != 0 and record["outcomes"] else None,
        ", ".join(f"{times} {outcome}" for outcome, times in record["outcomes"].items()) or None,
    )


def _trigger(automation: Automation) -> str:
    trigger = automation["trigger"]
    if not automation["registered"]:
        return "-"
    if trigger["type"] == "after":
        return f"after {', '.join(trigger['after'])}"
    if trigger["type"] != "schedule":
        return str(trigger["type"]).replace("_", " ")
    if trigger.get("expired"):
        return "once, expired"
    return (trigger["cron"] or "once") + (f", next {ago(trigger['next_run'])}" if trigger["next_run"] else "")


def _state(automation: Automation) -> Styled:
    conditions = {
        "broken": not automation["registered"],
        "drift": automation["registered"] and automation["drift"],
        "paused": automation["paused"],
        "observing": automation["observe_only"],
        f"{automation['queued']:,} queued": automation["queued"],
    }
    words = [word for word, holds in conditions.items() if holds]
    colour = "red" if automation["drift"] or not automation["registered"] else "yellow" if words else None
    return Styled(", ".join([*words, *["exposed"] * automation["exposed"]]) or "on", colour)


def _notes(automation: Automation) -> list[str]:
    """What deserves a person's attention."""
    name, record = automation["name"], automation["record"]
    notes = (
        automation["problem"],
        automation["paused_by"] == "breaker"
        and f"It paused itself after failing again and again. Mend it, then run `watchbill resume {name}`.",
        record["repeated_reason"]
        and f"Several runs ended in {record['repeated_reason']}. See `watchbill runs {name}`.",
        record["unreviewed"] and f"{count(record['unreviewed'], 'result')} to review. See `watchbill issue list`.",
    )
    return list(filter(None, notes))


def pause(name: Name, as_json: Json = False) -> None:
    """Stop an automation's triggers, and assistants' runs of it. You can still run it yourself."""
    automation = call("automations.pause", name=name)
    print_json(automation) if as_json else say(f"Paused {name}. `watchbill resume {name}` switches it on again.")


def resume(name: Name, as_json: Json = False) -> None:
    """Switch an automation on. What it missed while paused is not made up."""
    automation = call("automations.resume", name=name)
    next_run = automation["trigger"].get("next_run")
    print_json(automation) if as_json else say(
        f"Resumed {name}.", f" It next runs {ago(next_run)}." if next_run else ""
    )

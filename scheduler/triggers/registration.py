"""Makes the store agree with the file. What is broken there keeps its last valid definition here."""

import math
from collections.abc import Collection, Mapping

from scheduler.config import registry
from scheduler.config.automation import Automation
from scheduler.triggers import timetable
from storage import automations, definitions, lanes
from storage.database import Tx

REMOVAL_GRACE = 60.0  # editors save in pieces


def register(tx: Tx, settings: str, valid: Mapping[str, tuple[Automation, str]], broken: Collection[str]) -> None:
    """`settings`, and the text beside each valid automation, are their stored forms."""
    # What fell due under the old definitions is recorded first, so that an edit loses no occurrence.
    while definitions.settings(tx) and (due := timetable.fire_due(tx)) is not None and due <= tx.now:
        pass
    definitions.set_settings(tx, definitions.put(tx, settings))
    registered = {entry.name: entry for entry in automations.every(tx)}
    for name, (automation, body) in valid.items():
        key = definitions.digest(body)
        registry.remember(key, automation)
        entry = registered.get(name)
        if entry is None or entry.definition != key or entry.timetable == automations.SET_ASIDE:
            automations.put(
                tx,
                name,
                definitions.put(tx, body),
                exposed=automation.expose,
                scans=automation.scan is not None,
                search=f"{name} {automation.description or ''}",
                paused=automation.paused,
                after=automation.after,
            )
            apply(tx, name)
    for name in registered.keys() - valid.keys() - set(broken):
        automations.remove(tx, name, REMOVAL_GRACE)
    lanes.wake(tx, math.inf)  # a budget may have been raised


def apply(tx: Tx, name: str) -> None:
    """Let the timetable and the queue follow a change of an automation's definition or pause."""
    automations.set_offline(tx, name, None, None)
    timetable.replan(tx, automations.require(tx, name))
    lanes.refresh(tx, name)

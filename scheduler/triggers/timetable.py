"""Schedules. An occurrence's run and the schedule's advance are one commit, so it fires once whatever crashes."""

import logging
import math
from datetime import datetime
from functools import partial

from scheduler.clock import CORRECTION, Clock
from scheduler.config import registry
from scheduler.config.automation import Schedule
from scheduler.cron import Cron
from scheduler.errors import Full
from scheduler.runs import faults, lifecycle
from scheduler.runs.lifecycle import Order
from scheduler.zones import zone
from storage import automations, lanes
from storage.automations import Entry
from storage.database import StoreError, Tx
from storage.runs import Trigger
from storage.store import Store

log = logging.getLogger(__name__)
AT_ONCE = 250
PUNCTUAL = 120.0  # how late an occurrence may be without catch_up
ONE_SHOT_GRACE = 86_400.0
RETRY = 5.0
LONGEST_WAIT = 3_600.0  # a clock that goes far ahead must be seen there, for its return to be noticed
SET_ASIDE = "The schedule of {0} met a fault, which the log describes. `watchbill resume {0}` starts it again."


def replan(tx: Tx, entry: Entry) -> None:
    """Set the due time, if the schedule was changed, switched on or switched off. Nothing else moves it."""
    schedule = registry.definition(tx, entry.definition).schedule if entry.active else None
    key = f"{schedule.cron or schedule.at} {schedule.timezone}" if schedule else None
    if key != entry.timetable:
        automations.plan(tx, entry.name, key, next_after(schedule, tx.now) if schedule else None)


def next_after(schedule: Schedule, instant: float) -> float | None:
    if schedule.cron:
        return Cron.parse(schedule.cron, schedule.timezone).next_after(instant)
    return schedule.at if schedule.at is not None and schedule.at > instant else None


def fire_due(tx: Tx) -> float | None:
    """Record what is due, and say when the next occurrence is."""
    for entry in automations.due(tx, tx.now, AT_ONCE):
        set_aside = partial(automations.plan, tx, entry.name, automations.SET_ASIDE, None)
        with faults.contained(tx, f"The schedule of {entry.name}", set_aside):
            _fire(tx, entry)
    return automations.next_due(tx)


def _fire(tx: Tx, entry: Entry) -> None:
    schedule = registry.definition(tx, entry.definition).schedule
    assert schedule and entry.next_due is not None
    first = entry.next_due
    count, latest = Cron.parse(schedule.cron, schedule.timezone).missed(first, tx.now) if schedule.cron else (1, first)
    following = next_after(schedule, tx.now)
    deadline = latest + ONE_SHOT_GRACE if following is None else (latest + following) / 2
    runs = tx.now < deadline and (schedule.catch_up or tx.now - latest < PUNCTUAL)

    def order(occurrence: float) -> Order:
        return Order(Trigger.SCHEDULE, "schedule", occurrence=occurrence, latest=deadline)

    if missed := count - runs:
        since = datetime.fromtimestamp(first, zone(schedule.timezone)).strftime("%Y-%m-%d %H:%M %Z")
        what = f"{missed:,} occurrences were missed, from {since} on" if missed > 1 else f"{since} was missed"
        lifecycle.skip(tx, entry, order(first), "missed", f"{what}: Watchbill was not running, or the machine slept.")
    if runs:
        try:
            lifecycle.enqueue(tx, entry, order(latest))
        except Full as full:
            lifecycle.skip(tx, entry, order(latest), "queue_full", str(full))
    automations.plan(tx, entry.name, entry.timetable, following)


def correct(tx: Tx) -> None:
    """Bring back the due times and the waits that were set while the clock was far ahead."""
    automations.clear_offline_after(tx, tx.now + CORRECTION)
    lanes.wake(tx, math.inf)
    for entry in automations.planned_after(tx, tx.now + CORRECTION):
        if schedule := registry.definition(tx, entry.definition).schedule:
            automations.plan(tx, entry.name, entry.timetable, next_after(schedule, tx.now))


async def keep_time(store: Store, clock: Clock) -> None:
    latest_seen = math.inf
    with store.signals.watch(automations.TIMETABLE) as changed:
        while True:
            changed.clear()
            try:
                if clock.now() < latest_seen - CORRECTION:
                    await store.write(correct)
                latest_seen = clock.now()
                due = await store.write(fire_due)
            except StoreError as error:
                log.warning("The timetable waits for the store: %s", error)
                due = clock.now() + RETRY
            await clock.wait(min(due or math.inf, clock.now() + LONGEST_WAIT), changed)

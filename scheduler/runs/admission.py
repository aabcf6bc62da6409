"""Which queued runs start now: slots, overlap, turns, deadlines and daily budgets."""

from dataclasses import dataclass

from scheduler.agent.budget import daily_hold
from scheduler.agent.endings import failed, skipped
from scheduler.agent.journal import Job
from scheduler.config import registry
from scheduler.runs import lifecycle
from scheduler.workspace import tracking
from storage import automations, lanes, runs, spend
from storage.automations import Entry
from storage.database import Tx
from storage.runs import Priority, Run, Status

REMOVAL_GRACE = 60.0  # editors save in pieces
AT_ONCE = 500  # expiries in one commit, so that nothing waits long for the writer


@dataclass(frozen=True, slots=True)
class Admitted:
    jobs: list[Job]
    alarm: float | None  # when `sweep` next has work


def admit(tx: Tx) -> Admitted:
    settings = registry.settings(tx)
    free = settings.server.slots - runs.count(tx, Status.RUNNING)
    jobs: list[Job] = []
    expired = 0
    while len(jobs) < free and expired < AT_ONCE and (name := lanes.first(tx)):
        entry, run = automations.require(tx, name), runs.head(tx, name)
        automation = registry.definition(tx, entry.definition)
        if run and run.deadline is not None and run.deadline <= tx.now:
            _expire(tx, run)
            expired += 1
        elif run is None or _held(entry, run) or (not automation.overlap and runs.is_running(tx, name)):
            lanes.close(tx, name)
        elif run.automatic and entry.offline_until and entry.offline_until > tx.now:
            lanes.sleep(tx, name, entry.offline_until)
        elif automation.needs_model and (hold := daily_hold(tx, settings, automation)):
            tracking.held(tx, automation, "daily_budget", hold.message, whole_instance=hold.automation is None)
            lanes.sleep(tx, name, spend.next_period(tx))
        else:
            observing = settings.server.observe_only or automation.observe_only
            jobs.append(Job.load(tx, lifecycle.start(tx, run, entry, observing)))
            lanes.close(tx, name)
            if automation.overlap:
                lanes.refresh(tx, name)
    return Admitted(jobs, lanes.next_alarm(tx, REMOVAL_GRACE))


def _held(entry: Entry, run: Run) -> bool:
    return entry.removed_at is not None or (entry.paused and run.priority == Priority.AUTOMATIC)


def sweep(tx: Tx) -> None:
    """Do what time alone brings about."""
    for run in runs.overdue(tx, AT_ONCE):
        _expire(tx, run)
    for run in runs.abandoned(tx, tx.now - REMOVAL_GRACE, lifecycle.MAX_QUEUED):
        lifecycle.cancel(tx, run, "the removal of its automation")
    lanes.wake(tx, tx.now)


def why_queued(tx: Tx, run: Run) -> tuple[str | None, str | None]:
    """The code, if something is wrong, and the words for what a queued run waits for."""
    entry = automations.require(tx, run.automation)
    automation = registry.definition(tx, entry.definition)
    if entry.removed_at is not None:
        return None, "Its automation is gone from the configuration."
    if _held(entry, run):
        return None, f"Its automation is paused; `watchbill resume {entry.name}` lets it run."
    if run.reason == "runtime_offline" or (run.automatic and (entry.offline_until or 0) > run.created_at):
        return "runtime_offline", run.message or "Its model or a connector cannot be reached."
    if automation.needs_model and (hold := daily_hold(tx, registry.settings(tx), automation)):
        return "daily_budget", hold.message
    if not automation.overlap and runs.is_running(tx, entry.name):
        return None, f"Another run of {entry.name} is running, and overlap is off."
    if runs.count(tx, Status.RUNNING) >= registry.settings(tx).server.slots:
        return None, "Every slot is in use; server.slots sets their number."
    return None, None


def _expire(tx: Tx, run: Run) -> None:
    if run.status == Status.AWAITING_INPUT:
        ending = failed("approval_timeout", "Nobody approved or denied the call in time. Raise approval_timeout.")
    else:
        reason, cause = why_queued(tx, run)
        cause = cause or "It waited for its turn, or Watchbill was not running. `patience` sets how long it may wait."
        ending = skipped(
            reason if reason == "runtime_offline" else "queue_deadline", f"It could not start in time. {cause}"
        )
    lifecycle.finish(tx, run, ending)

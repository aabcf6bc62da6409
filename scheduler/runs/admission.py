"""Which queued runs start now: slots, overlap, turns, deadlines and daily budgets."""

from collections.abc import Callable
from dataclasses import dataclass

from scheduler.agent.budget import Hold, daily_hold
from scheduler.agent.endings import failed, skipped
from scheduler.agent.journal import Job
from scheduler.config import registry
from scheduler.config.automation import Automation
from scheduler.config.settings import Settings
from scheduler.runs import faults, lifecycle
from scheduler.workspace import tracking
from storage import automations, lanes, runs, spend
from storage.automations import Entry
from storage.database import Tx
from storage.runs import Priority, Run, Status

Prepare = Callable[[Tx, Job], Job]
AT_ONCE = 500  # runs or lanes put aside in one commit, so that nothing waits long for the writer


@dataclass(frozen=True, slots=True)
class Admitted:
    jobs: list[Job]
    alarm: float | None  # when `sweep` next has work


def admit(tx: Tx, prepare: Prepare | None = None) -> Admitted:
    settings = registry.settings(tx)
    free = settings.server.slots - runs.count(tx, Status.RUNNING)
    jobs: list[Job] = []
    for _ in range(max(free, 0) + AT_ONCE):
        if len(jobs) >= free or (name := lanes.first(tx)) is None:
            return Admitted(jobs, lanes.next_alarm(tx))
        if run := runs.head(tx, name):
            with faults.or_fail(tx, run):
                jobs += [prepare(tx, job) if prepare else job for job in _take_turn(tx, settings, run)]
        else:
            lanes.close(tx, name)
    return Admitted(jobs, tx.now)


def _take_turn(tx: Tx, settings: Settings, run: Run) -> list[Job]:
    """Start the run at the head of a lane, or take it or its lane out of the way."""
    entry, name = automations.require(tx, run.automation), run.automation
    today = registry.definition(tx, entry.definition)
    if run.deadline is not None and run.deadline <= tx.now:
        _expire(tx, run)
    elif _held(entry, run) or (not today.overlap and runs.is_running(tx, name)):
        lanes.close(tx, name)
    elif run.automatic and entry.offline_until and entry.offline_until > tx.now:
        if manual := runs.head(tx, name, manual_only=True):
            return _take_turn(tx, settings, manual)
        lanes.sleep(tx, name, entry.offline_until)
    elif hold := _daily_hold(tx, settings, today, run):
        tracking.held(tx, today, "daily_budget", hold.message, whole_instance=hold.automation is None)
        lanes.sleep(tx, name, spend.next_period(tx))
    else:
        job = Job.load(tx, lifecycle.start(tx, run, entry, settings.server.observe_only or today.observe_only))
        lanes.close(tx, name)
        if today.overlap:
            lanes.refresh(tx, name)
        return [job]
    return []


def _held(entry: Entry, run: Run) -> bool:
    return entry.removed_at is not None or (entry.paused and run.priority == Priority.AUTOMATIC)


def _daily_hold(tx: Tx, settings: Settings, today: Automation, run: Run) -> Hold | None:
    """The budget is today's, but a run that has begun keeps its own definition."""
    own = registry.definition(tx, run.definition) if run.begun else today
    return daily_hold(tx, settings, today) if own.needs_model else None


def sweep(tx: Tx) -> None:
    """Do what time alone brings about."""
    for run in runs.overdue(tx, AT_ONCE):
        with faults.or_fail(tx, run):
            _expire(tx, run)
    abandoned = runs.abandoned(tx, AT_ONCE)
    for run in abandoned:
        with faults.or_fail(tx, run):
            lifecycle.cancel(tx, run, "the removal of its automation")
    if len(abandoned) < AT_ONCE:
        automations.end_graces(tx)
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
    if hold := _daily_hold(tx, registry.settings(tx), automation, run):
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

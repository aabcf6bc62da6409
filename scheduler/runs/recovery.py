"""What becomes of a run whose executor died, or that could not reach what it needs."""

from scheduler.agent.endings import failed
from scheduler.config import registry
from scheduler.runs import faults, lifecycle
from scheduler.workspace import tracking
from storage import automations, runs, steps
from storage.database import Tx
from storage.runs import Run

MAX_STALLS = 3
FIRST_DELAY = 5.0
LONGEST_DELAY = 300.0
NOTICE_AFTER = 600.0


def after_crash(tx: Tx, run: Run) -> Run:
    if run.stalls >= MAX_STALLS and not run.cancelled_by:
        message = f"Watchbill died {MAX_STALLS + 1} times at the same step of this run, so it is not resumed again."
        return lifecycle.finish(tx, run, failed("interrupted", message))
    if not run.cancelled_by:
        steps.add_event(tx, run.id, "Watchbill stopped unexpectedly. The run continues from here.")
    return lifecycle.requeue(tx, runs.update(tx, run, stalls=run.stalls + 1))


def recover_all(tx: Tx) -> None:
    """Only for the holder of the data folder's lock, which proves that every earlier executor is dead."""
    for run in runs.running(tx):
        with faults.or_fail(tx, run):
            after_crash(tx, run)


def offline(tx: Tx, run: Run, cause: str) -> Run:
    """An automatic run that has done nothing waits for the network. Whoever started a manual one is told at once."""
    if not run.automatic:
        return lifecycle.finish(tx, run, failed("runtime_offline", cause))
    entry = automations.require(tx, run.automation)
    goes_on = entry.offline_until is not None and entry.offline_until > tx.now - LONGEST_DELAY
    since = entry.offline_since if goes_on and entry.offline_since else tx.now
    # Waiting as long again as the outage has lasted doubles the delay each time.
    until = tx.now + min(max(tx.now - since, FIRST_DELAY), LONGEST_DELAY)
    if tx.now < since + NOTICE_AFTER:
        until = min(until, since + NOTICE_AFTER)
    else:
        tracking.held(tx, registry.current(tx, run.automation), "runtime_offline", cause, whole_instance=False)
    automations.set_offline(tx, run.automation, since, until)
    return lifecycle.requeue(tx, run, offline=cause)


def online(tx: Tx, run: Run) -> None:
    if run.steps and automations.require(tx, run.automation).offline_since:
        automations.set_offline(tx, run.automation, None, None)

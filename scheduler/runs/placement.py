"""What becomes of a run between its admission and a worker, and when that worker falls silent."""

from dataclasses import dataclass
from enum import StrEnum

from scheduler.agent.journal import Job
from scheduler.config import registry
from scheduler.runs import lifecycle, recovery
from storage import automations, lanes, placements, runs
from storage.database import Tx
from storage.runs import Run, Status

NEXT_OFFER = 15.0  # for a run that has begun, and whose runtime has no worker


@dataclass(frozen=True)
class Ticket:
    """One attempt at a run. It is all that Temporal learns of it."""

    run_id: int
    attempt: int

    @classmethod
    def of(cls, run: Run) -> "Ticket":
        return cls(run.id, run.attempt)


class Miss(StrEnum):
    """Why Temporal's offer of a ticket came to nothing."""

    UNTAKEN = "untaken"  # nobody asked that queue for work
    DROPPED = "dropped"  # it was refused, or delivered and never heard of again
    SILENCE = "silence"  # a worker was at it, and its heartbeats stopped


def current(tx: Tx, ticket: Ticket) -> Run | None:
    run = runs.get(tx, ticket.run_id)
    return run if run and run.status == Status.RUNNING and run.attempt == ticket.attempt else None


def take(tx: Tx, ticket: Ticket, worker: str) -> Job | None:
    """None if the attempt is over, or was taken before."""
    run = current(tx, ticket)
    if run is None or placements.worker(tx, run):
        return None
    placements.place(tx, run, worker)
    job = Job.load(tx, run)
    if not job.automation.needs_model:  # the runtime is all that it can have been waiting for
        automations.set_offline(tx, run.automation, None, None)
    return job


def settle(tx: Tx, ticket: Ticket, queue: str, miss: Miss) -> str | None:
    """Deal with a missed offer on `queue`. Returns the queue to offer it on next, if there is one."""
    run = current(tx, ticket)
    if run is None:
        return None
    if worker := placements.worker(tx, run):
        # A call in flight is only given up once its worker, asked by name, does not answer either.
        if queue != worker or miss == Miss.SILENCE:
            return worker
        recovery.after_crash(tx, run)
    elif miss == Miss.UNTAKEN and not run.cancelled_by:
        _without_worker(tx, run)
    else:
        lifecycle.requeue(tx, run, offline="The worker that it was offered to did not take it.")
    return None


def _without_worker(tx: Tx, run: Run) -> None:
    runtime = registry.definition(tx, run.definition).runtime
    cause = f"No worker serves the runtime '{runtime}'. Start one with `watchbill worker --runtime {runtime}`."
    if run.automatic or not run.begun:
        recovery.offline(tx, run, cause)
    else:
        lifecycle.requeue(tx, run, offline=cause)
        lanes.sleep(tx, run.automation, tx.now + NEXT_OFFER)


def cancel_unplaced(tx: Tx) -> None:
    """These have no executor to end them."""
    for run in placements.unplaced(tx):
        if run.cancelled_by:
            lifecycle.requeue(tx, run)

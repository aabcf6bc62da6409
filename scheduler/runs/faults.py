"""A fault of Watchbill's own, met with one run or schedule, must not jam those behind it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from scheduler.agent.endings import failed
from scheduler.runs import lifecycle
from storage import lanes, runs
from storage.database import Tx
from storage.runs import Run

log = logging.getLogger(__name__)
FAULT = failed("internal_error", "Watchbill met a fault of its own. Its log has the details.")


@contextmanager
def contained(tx: Tx, subject: str, instead: Callable[[], object]) -> Iterator[None]:
    """If the block meets a fault, undo its changes and do `instead`."""
    tx.run("SAVEPOINT contained")
    try:
        yield
    except tx.outages:
        raise
    except Exception:
        log.exception("%s met a fault", subject)
        tx.run("ROLLBACK TO contained")
        instead()
    tx.run("RELEASE contained")


def or_fail(tx: Tx, run: Run) -> AbstractContextManager[None]:
    """For a change of the run's state."""
    return contained(tx, f"Run {run.label}", lambda: fail(tx, run))


def fail(tx: Tx, run: Run, output: str | None = None) -> None:
    """End the run, even if what usually follows from an end cannot be done."""

    def barely() -> None:
        columns = {"outcome": FAULT.outcome, "reason": FAULT.reason, "message": FAULT.message}
        runs.move(tx, run, FAULT.status, finished_at=tx.now, deadline=None, **columns)
        if output is not None:
            runs.set_text(tx, run.id, "output", output)
        lanes.refresh(tx, run.automation)

    with contained(tx, f"The end of run {run.label}", barely):
        lifecycle.finish(tx, run, replace(FAULT, output=output))

"""A run's changes of state. Each is one transaction with all that follows from it."""

from dataclasses import dataclass, replace

from scheduler.agent.calls import UNKNOWN
from scheduler.agent.endings import Ending, skipped
from scheduler.config import registry
from scheduler.config.automation import Automation
from scheduler.config.values import Effect
from scheduler.errors import Full
from scheduler.runs import chain
from scheduler.workspace import tracking
from storage import automations, cycles, lanes, marks, runs, steps
from storage.automations import Entry
from storage.database import Tx, Value
from storage.runs import Priority, Run, Status, Trigger
from storage.steps import Decision

MAX_QUEUED = 20_000
APPROVAL_TIMEOUT = 3 * 86_400.0
DRY_RUN_APPROVAL_TIMEOUT = 3_600.0


@dataclass(frozen=True, slots=True)
class Order:
    """What a trigger asks for. Its texts are free of secrets already."""

    trigger: Trigger
    started_by: str
    caller: str | None = None  # None makes the run automatic
    context: str | None = None  # a message to the agent
    input: str | None = None  # data: a payload, or another run's output
    dry_run: bool = False
    occurrence: float | None = None
    latest: float | None = None  # to start by, however patient the automation is
    issue: int | None = None  # the issue that it continues
    observing: bool = False  # it comes after an observe-only run


def enqueue(tx: Tx, entry: Entry, order: Order) -> Run | None:
    """Every trigger ends here. Returns None if the occurrence has its run already, and raises Full."""
    if entry.queued >= MAX_QUEUED:
        raise Full(f"{entry.name} has {MAX_QUEUED:,} queued runs, which is the limit. Try again when some have run.")
    run = _insert(tx, entry, order)
    lanes.refresh(tx, entry.name)
    return run


def skip(tx: Tx, entry: Entry, order: Order, reason: str, message: str) -> None:
    """Leave a record of what did not run."""
    if run := _insert(tx, entry, order):
        finish(tx, run, skipped(reason, message))


def _insert(tx: Tx, entry: Entry, order: Order) -> Run | None:
    automation = registry.definition(tx, entry.definition)
    patience = None if automation.patience is None else tx.now + automation.patience
    run = runs.insert(
        tx,
        entry.name,
        definition=entry.definition,
        trigger=order.trigger,
        started_by=order.started_by,
        caller=order.caller,
        dry_run=order.dry_run,
        priority=Priority.MANUAL if order.caller else Priority.AUTOMATIC,
        deadline=min((each for each in (patience, order.latest) if each is not None), default=None),
        occurrence=order.occurrence,
        issue=order.issue,
        observing=order.observing,
    )
    if run is None:
        return None
    if order.context is not None:
        runs.set_text(tx, run.id, "context", order.context)
    if order.input is not None:
        runs.set_text(tx, run.id, "input", order.input)
    return tracking.queued(tx, run, automation)


def start(tx: Tx, run: Run, entry: Entry, observing: bool) -> Run:
    """Give a queued run its slot. Until it has begun its work, it takes the definition that is in force."""
    today = registry.definition(tx, entry.definition)
    columns: dict[str, Value] = {
        "attempt": run.attempt + 1,
        "alone": not today.overlap,
        "reason": None,
        "message": None,
    }
    if not run.begun:
        observing = observing or (run.trigger == Trigger.AFTER and bool(run.observing))
        columns |= {"definition": entry.definition, "started_at": tx.now, "observing": observing, "seconds": 0.0}
        if run.attempt:
            steps.clear(tx, run.id)
            cycles.release(tx, run.id)
    run = runs.move(tx, run, Status.RUNNING, **columns)
    tracking.started(tx, run, today)
    return run


def requeue(tx: Tx, run: Run, offline: str | None = None) -> Run:
    """Give up the slot, or stop waiting, to continue later. `offline` says what it could not reach."""
    if run.cancelled_by:
        return finish(tx, run, _cancelled(run.cancelled_by))
    step = steps.unsettled(tx, run.id)
    if step and step.decision == Decision.STARTED and step.effect != Effect.READ:
        steps.put(tx, run.id, replace(step, decision=Decision.UNKNOWN, text=UNKNOWN))
    if offline and not run.begun:
        # It has only read, and by the time it can go on, that will be stale: it starts afresh, or expires.
        run = runs.move(tx, run, Status.QUEUED, reason="runtime_offline", message=offline)
    else:
        run = runs.move(tx, run, Status.QUEUED, priority=Priority.RESUMED, deadline=None, begun=True)
    tracking.moved(tx, run)
    lanes.refresh(tx, run.automation)
    return run


def await_approval(tx: Tx, run: Run) -> Run:
    if run.cancelled_by:
        return finish(tx, run, _cancelled(run.cancelled_by))
    usual = DRY_RUN_APPROVAL_TIMEOUT if run.dry_run else APPROVAL_TIMEOUT
    automation = registry.definition(tx, run.definition)
    run = runs.move(
        tx, run, Status.AWAITING_INPUT, deadline=tx.now + (automation.approval_timeout or usual), begun=True
    )
    tracking.awaiting(tx, run, automation)
    lanes.refresh(tx, run.automation)
    return run


def cancel(tx: Tx, run: Run, by: str) -> Run:
    """A running run keeps its slot until its executor has ended its processes."""
    if run.status == Status.RUNNING:
        tx.signal(runs.cancel_topic(run.id))
        return runs.update(tx, run, cancelled_by=run.cancelled_by or by)
    return run if run.finished_at else finish(tx, run, _cancelled(by))


def _cancelled(by: str) -> Ending:
    return Ending(Status.CANCELLED, reason="cancelled", message=f"Cancelled by {by}.")


def finish(tx: Tx, run: Run, ending: Ending) -> Run:
    automation = registry.definition(tx, run.definition)
    message = " ".join(filter(None, (ending.message, _settle(tx, run) if run.attempt else None))) or None
    columns = {"outcome": ending.outcome, "reason": ending.reason, "message": message}
    run = runs.move(tx, run, ending.status, finished_at=tx.now, deadline=None, **columns)
    if ending.output is not None:
        runs.set_text(tx, run.id, "output", ending.output)
    run = tracking.finished(tx, run, automation, ending.output)
    if run.automatic and not run.dry_run:
        if run.counts:
            observing = chain.only_observed(tx, run, automation)
            marks.move(tx, run.automation, observing, run.started_at or tx.now, ending.baseline)
        _mind_breaker(tx, run, automation)
    for successor in chain.conclude(tx, run, automation, ending.output):
        _follow(tx, run, successor)
    lanes.refresh(tx, run.automation)
    return run


def _follow(tx: Tx, earlier: Run, successor: chain.Successor) -> None:
    entry = successor.entry
    order = Order(
        Trigger.AFTER, f"{earlier.automation} {earlier.label}", input=successor.input, observing=successor.observing
    )
    try:
        if (run := enqueue(tx, entry, order)) and successor.place:
            cycles.put(tx, run.id, entry.name, successor.place)
    except Full as full:
        skip(tx, entry, order, "queue_full", str(full))


def _settle(tx: Tx, run: Run) -> str | None:
    """Close the call that the run's end cut short, and say so if a person must check it."""
    step = steps.unsettled(tx, run.id)
    if step is None:
        return None
    if step.decision != Decision.STARTED:
        steps.put(tx, run.id, replace(step, decision=Decision.DENIED, text="The run ended before this call was made."))
    elif step.effect == Effect.READ:
        steps.put(tx, run.id, replace(step, decision=Decision.FAILED, text="The run ended before an answer came."))
    else:
        steps.put(tx, run.id, replace(step, decision=Decision.UNKNOWN, text=UNKNOWN))
        return f"It is unknown how far {step.tool} got."
    return None


def _mind_breaker(tx: Tx, run: Run, automation: Automation) -> None:
    entry = automations.require(tx, run.automation)
    if run.status == Status.SUCCEEDED and run.steps and entry.failures:
        automations.set_failures(tx, entry.name, 0)
    elif run.status == Status.FAILED and run.steps and run.reason != "approval_timeout" and not entry.paused:
        if entry.failures + 1 < automation.pause_after:
            automations.set_failures(tx, entry.name, entry.failures + 1)
        else:
            automations.set_paused_by(tx, entry.name, "breaker")
            automations.plan(tx, entry.name, None, None)
            tracking.tripped(tx, run, automation)

"""A run as one caller may see it."""

import json

from scheduler.runs.admission import why_queued
from scheduler.service.caller import Caller
from scheduler.service.views import Approval, RunView, StepView, Usage, iso
from storage import automations, runs, steps
from storage.database import Tx
from storage.runs import Run, Status, Trigger
from storage.steps import Kind, Step

# In characters. An assistant's replies must fit its context; a person's, the socket.
OUTPUT_PAGE = {False: 24_000, True: 1_000_000}
STEP_TEXT = {False: 2_000, True: 100_000}


def view(
    tx: Tx, caller: Caller, base_url: str | None, run: Run, *, offset: int | None = None, steps_after: int | None = None
) -> RunView:
    """With the page of output at `offset`, and the steps past `steps_after`, where those are given."""
    size = OUTPUT_PAGE[caller.is_person]
    output = runs.text(tx, run.id, "output", offset, size + 1) if offset is not None and run.finished_at else None
    reason, message = why_queued(tx, run) if run.status == Status.QUEUED else (run.reason, run.message)
    waiting = steps.unsettled(tx, run.id) if run.status == Status.AWAITING_INPUT else None
    if waiting:
        message = (
            f"{waiting.tool} waits for a person: `watchbill approve {run.label}`, or `watchbill deny {run.label}`."
        )
    private = caller.is_person or caller.id == run.caller
    return RunView(
        run_id=run.label,
        agent=run.automation,
        status=run.status,
        outcome=run.outcome,
        reason=reason,
        message=message,
        trigger=run.trigger,
        started_by=_starter(tx, caller, run),
        dry_run=bool(run.dry_run),
        output=output and output[:size],
        next_offset=(offset or 0) + size if output and len(output) > size else None,
        issue=run.issue,
        approval=_approval(run, waiting, base_url, private) if waiting else None,
        created_at=iso(run.created_at),
        started_at=iso(run.started_at),
        finished_at=iso(run.finished_at),
        scheduled_for=iso(run.occurrence),
        usage=Usage(run.steps, run.input_tokens, run.output_tokens, run.usd),
        steps=None if steps_after is None else _steps(tx, caller, run, steps_after, private),
        sources=None if steps_after is None else steps.sources(tx, run.id),
    )


def _starter(tx: Tx, caller: Caller, run: Run) -> str:
    """A chained run names the run before it, whose automation the caller may not see."""
    if run.trigger != Trigger.AFTER or caller.is_person:
        return run.started_by
    source = automations.get(tx, run.started_by.partition(" ")[0])
    return run.started_by if source and caller.sees(source.name, bool(source.exposed)) else "an earlier run"


def _approval(run: Run, step: Step, base_url: str | None, private: bool) -> Approval:
    arguments = json.loads(step.arguments or "null") if private else None
    url = base_url and f"{base_url}/runs/{run.label}"
    return Approval(step.number, step.agent, step.tool, arguments, step.rationale, step.effect, iso(run.deadline), url)


def _steps(tx: Tx, caller: Caller, run: Run, after: int, private: bool) -> list[StepView]:
    shown = {Kind.CALL, Kind.EVENT, Kind.FINISH}
    shown |= {Kind.TURN, Kind.FILTER} if private else set()
    shown |= {Kind.INSTRUCTIONS, Kind.MESSAGE} if caller.is_person else set()
    length = STEP_TEXT[caller.is_person]
    return [_step(each, length, private) for each in steps.outline(tx, run.id, length + 1, after) if each.kind in shown]


def _step(step: Step, length: int, private: bool) -> StepView:
    text = step.text if len(step.text) <= length else f"{step.text[:length]}\n[The rest is not shown.]"
    is_call = step.kind == Kind.CALL
    return StepView(
        number=step.number,
        kind=step.kind,
        agent=step.agent,
        at=iso(step.at),
        text=None if is_call else text,
        source=None if is_call else step.tool,
        tool=step.tool if is_call else None,
        arguments=json.loads(step.arguments) if step.arguments and private else None,
        rationale=step.rationale,
        result=text if is_call and private else None,
        effect=step.effect,
        decision=step.decision,
        decided_by=step.decided_by,
        outcome=step.outcome,
        input_tokens=step.input_tokens,
        output_tokens=step.output_tokens,
        usd=step.usd,
    )

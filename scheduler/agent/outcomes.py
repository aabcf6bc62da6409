"""Green means done: what the agents report is held against what the record shows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pydantic import JsonValue

from scheduler.agent.calls import COMMAND
from scheduler.agent.endings import FAILURES, Ending, succeeded
from scheduler.config.values import Effect, is_built_in, matches
from scheduler.tools.pages import READ_PAGE
from scheduler.tools.tool import Arguments, Tool
from storage.runs import Outcome, Status
from storage.steps import Decision, Kind, Step

REPORTABLE = [outcome for outcome in Outcome if outcome is not Outcome.UNREPORTED]
_OUTCOME: JsonValue = {
    "type": "string",
    "enum": [outcome.value for outcome in REPORTABLE],
    "description": "nothing_found: you looked, and there is nothing to report. needs_decision: a person must choose. "
    "source_unreachable: an input was missing or unreadable. failed: the task was not done.",
}
FINISH = Tool(
    "finish",
    "End your work and report honestly how it went.",
    {
        "type": "object",
        "properties": {"outcome": _OUTCOME, "output": {"type": "string", "description": "Your report, in Markdown."}},
        "required": ["outcome", "output"],
    },
    Effect.READ,
)
MESSAGES = {
    Outcome.NEEDS_DECISION: "The agent needs a person to decide. Its output says what.",
    Outcome.UNREPORTED: "The model stopped without calling finish, so nobody has said that the task was done.",
    Outcome.SOURCE_UNREACHABLE: "The agent could not read what it needed. Its output says what.",
    Outcome.FAILED: "The agent reported that it failed. Its output says why.",
}


@dataclass(frozen=True, slots=True)
class Report:
    outcome: Outcome
    output: str


def report(arguments: Arguments | None) -> Report | None:
    """What a call of `finish` says, or None if it is malformed."""
    outcome, output = (arguments or {}).get("outcome"), (arguments or {}).get("output")
    if outcome == Outcome.NOTHING_FOUND:
        output = output or ""
    return Report(Outcome(outcome), output) if outcome in REPORTABLE and isinstance(output, str) else None


def unread(record: Sequence[Step], claimed: Outcome) -> str | None:
    """Why these steps cannot bear that claim, if their reads failed."""
    # Work may be done without a read that was not allowed, but nobody can have found nothing without looking.
    missed = {Decision.FAILED, *((Decision.BLOCKED, Decision.DENIED) if claimed is Outcome.NOTHING_FOUND else ())}
    tried: dict[str, list[Step]] = {}
    for step in record:
        is_source = step.effect == Effect.READ and step.tool not in (COMMAND, READ_PAGE.name)
        if is_source and step.tool and step.decision in (Decision.APPLIED, *missed):
            tried.setdefault(step.tool.partition(".")[0], []).append(step)
    dead = [name for name, reads in tried.items() if all(step.decision in missed for step in reads)]
    if dead and (len(dead) == len(tried) or claimed is Outcome.NOTHING_FOUND):
        last = tried[dead[0]][-1]
        # More callers see a run's message than may see what a connector answered.
        cause = last.text[:300] if is_built_in(last.tool) else f"`watchbill show` has what {last.tool} said."
        return f"Every read of {' and '.join(dead)} failed. {cause}"
    return None


def judge(requires: Sequence[str], record: Sequence[Step]) -> Ending:
    reports = [step for step in record if step.kind == Kind.FINISH]
    outcome = max((Outcome(step.outcome or Outcome.FAILED) for step in reports), key=list(Outcome).index)
    output = so_far(record)
    cause = None if outcome is Outcome.FAILED else _missing(requires, record, reports, outcome)
    if cause or outcome in FAILURES:
        outcome = Outcome.SOURCE_UNREACHABLE if cause else outcome
        reason = "agent_failed" if outcome is Outcome.FAILED else "source_unreachable"
        return Ending(Status.FAILED, outcome, reason, cause or MESSAGES[outcome], output)
    if _in_doubt(record):
        return succeeded(max(outcome, Outcome.NEEDS_DECISION, key=list(Outcome).index), output, "unknown_write")
    return succeeded(outcome, output, message=MESSAGES.get(outcome))


def completed(ending: Ending, record: Sequence[Step]) -> Ending:
    """However a run ends, it keeps what its agents had, and names each write that a person must check."""
    message = ending.message
    if tools := _in_doubt(record):
        doubt = f"It is unknown whether {', '.join(tools)} took effect. Check by hand; it was not made again."
        message = f"{message} {doubt}" if message else doubt
    return replace(ending, message=message, output=so_far(record) if ending.output is None else ending.output)


def _in_doubt(record: Sequence[Step]) -> list[str]:
    return [str(step.tool) for step in record if step.agent and step.decision == Decision.UNKNOWN]


def _missing(requires: Sequence[str], record: Sequence[Step], reports: Sequence[Step], outcome: Outcome) -> str | None:
    for each in reports:
        own = [step for step in record if step.agent == each.agent]
        if cause := unread(own, Outcome(each.outcome or outcome)):
            return cause
    applied = {step.tool for step in record if step.decision == Decision.APPLIED and step.tool}
    for pattern in requires:
        if not any(matches((pattern,), tool) for tool in applied):
            return f"The run requires {pattern}, and no call of it succeeded."
    return None


def so_far(record: Sequence[Step]) -> str | None:
    """The agents' reports; or, from one that was cut short, its last words."""
    words = {step.agent: step.text for step in record if step.kind == Kind.TURN and step.text.strip()}
    words |= {step.agent: step.text for step in record if step.kind == Kind.FINISH}
    order = [agent for agent in dict.fromkeys(step.agent for step in record) if agent in words]
    if len(order) > 1:
        return "\n\n".join(f"## {agent}\n\n{words[agent]}" for agent in order)
    return words[order[0]] if order else None

"""What callers are told. Instants are ISO 8601 text in UTC."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import overload

from pydantic import JsonValue


@overload
def iso(instant: float) -> str: ...
@overload
def iso(instant: float | None) -> str | None: ...
def iso(instant: float | None) -> str | None:
    if instant is None:
        return None
    return datetime.fromtimestamp(instant, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


@dataclass(frozen=True, slots=True)
class Usage:
    steps: int
    input_tokens: int
    output_tokens: int
    usd: float | None


@dataclass(frozen=True, slots=True)
class StepView:
    number: int
    kind: str  # instructions, message, turn, call, finish, filter or event
    agent: str | None
    at: str
    text: str | None = None  # of every kind but a call
    source: str | None = None  # of a message that is data
    tool: str | None = None
    arguments: JsonValue = None
    rationale: str | None = None
    result: str | None = None
    effect: str | None = None
    decision: str | None = None  # of a call; waiting, approved or started until it is settled
    decided_by: str | None = None
    outcome: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float | None = 0.0


@dataclass(frozen=True, slots=True)
class Approval:
    step: int
    agent: str | None
    tool: str | None
    arguments: JsonValue
    rationale: str | None
    effect: str | None
    expires_at: str | None
    url: str | None


@dataclass(frozen=True, slots=True)
class RunView:
    run_id: str
    agent: str
    status: str
    outcome: str | None
    reason: str | None
    message: str | None
    trigger: str
    started_by: str
    dry_run: bool
    output: str | None  # null in a list
    next_offset: int | None  # where the output goes on
    issue: int | None
    approval: Approval | None
    created_at: str
    started_at: str | None
    finished_at: str | None
    scheduled_for: str | None
    usage: Usage
    steps: list[StepView] | None = None
    sources: dict[str, int] | None = None  # with steps: successful reads by tool, from the record


@dataclass(frozen=True, slots=True)
class RunPage:
    runs: list[RunView]
    next_cursor: str | None


@dataclass(frozen=True, slots=True)
class LastRun:
    run_id: str
    status: str
    outcome: str | None
    finished_at: str | None


@dataclass(frozen=True, slots=True)
class AgentView:
    name: str
    description: str
    default_context: str | None
    paused: bool
    problem: str | None
    last_run: LastRun | None
    trigger: dict[str, JsonValue]  # `type`, and the keys of that type


@dataclass(frozen=True, slots=True)
class AgentPage:
    agents: list[AgentView]
    next_cursor: str | None


@dataclass(frozen=True, slots=True)
class Record:
    """An automation's latest runs, at a glance."""

    outcomes: dict[str, int]  # by outcome, or by status where there is none
    repeated_reason: str | None  # what more than one of them failed or was skipped for
    usd: float | None
    unreviewed: int  # issues that wait in review


@dataclass(frozen=True, slots=True)
class AutomationView(AgentView):
    """What a person sees, beyond what an assistant does."""

    exposed: bool
    project: str
    paused_by: str | None  # file, command or breaker
    observe_only: bool
    registered: bool  # false when the file's only version of it is broken
    drift: bool  # the file differs from what is registered
    queued: int
    record: Record


@dataclass(frozen=True, slots=True)
class Upcoming:
    name: str
    next_run: str


@dataclass(frozen=True, slots=True)
class StatusView:
    problems: list[str]
    warnings: list[str]
    automations: int
    scheduled: int
    slots: int
    running: int
    queued: int
    awaiting_input: int
    unreviewed: int
    usd_today: float  # in the last 24 hours, where the price is known
    tokens_today: int
    daily_usd: float | None
    daily_tokens: int | None
    observe_only: bool
    upcoming: list[Upcoming] = field(default_factory=list)

"""The tools that find agents, run them and follow their runs."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, Field
from pydantic_core import to_jsonable_python

from scheduler.service import automations, runs
from scheduler.service.views import RunView
from server.assistant import sizes
from server.assistant.tool import Arguments, Call, JsonObject, Limit, Text
from storage.runs import Status

LONGEST_WAIT = 50  # most clients cut a call at 60 seconds
LEAST_AGENT_ROOM = 1_500
CALL_FACTS = ("agent", "tool", "arguments", "rationale", "result", "decision")
NEXT: dict[str, str] = {
    Status.QUEUED: "The run waits for its turn. Call get_run with this run_id and wait_seconds; do not start it again.",
    Status.RUNNING: "The run goes on. Call get_run with this run_id and wait_seconds; do not start it again.",
    Status.AWAITING_INPUT: "A person must approve or deny the call in `approval`. Tell the user, then call get_run.",
}

Wait = Annotated[float, AfterValidator(lambda seconds: min(max(seconds, 0), LONGEST_WAIT))]


@dataclass(frozen=True, slots=True)
class RunReply(RunView):
    next_step: int | None = None  # where the steps go on
    hint: str | None = None  # what to call next


class ListAgents(Arguments):
    query: Text | None = Field(None, description="Words in the name or description")
    limit: Limit = 50
    cursor: str | None = None


class RunAgent(Arguments):
    agent: str
    context: Text | None = Field(
        None, description="What to do this time; replaces default_context. For a webhook agent, its payload as JSON"
    )
    dry_run: bool = Field(False, description="Only record what it would change")
    wait_seconds: Wait = Field(30, description="At most 50")
    idempotency_key: str | None = Field(None, description="The same key within a day returns the first run")


class GetRun(Arguments):
    run_id: str
    wait_seconds: Wait = Field(0, description="Wait for its end; at most 50")
    steps: bool = Field(False, description="Include its steps")
    offset: int = Field(0, ge=0, description="next_offset, for more output")
    from_step: int = Field(0, ge=0, description="next_step, for more steps")


class ListRuns(Arguments):
    agent: str | None = None
    status: str | None = Field(None, json_schema_extra={"enum": [*Status]})
    limit: Limit = 20
    cursor: str | None = None


class CancelRun(Arguments):
    run_id: str


async def list_agents(call: Call, given: ListAgents) -> JsonObject:
    return await sizes.page(
        lambda limit: automations.page(call.core, call.caller, given.query, limit, given.cursor),
        "agents",
        given.limit,
        _shortened_agent,
    )


def _shortened_agent(agent: Any, room: int) -> JsonObject:
    """Part of a schema is no use for writing a payload. It may take the room of both forms before it is cut."""
    schema = agent["trigger"].get("schema")
    cost = sizes.tokens(schema)
    if schema is None or cost > 2 * room - LEAST_AGENT_ROOM:
        return sizes.shortened(agent, room)
    rest = agent | {"trigger": agent["trigger"] | {"schema": None}}
    short: Any = sizes.shortened(rest, max(room - cost, LEAST_AGENT_ROOM))
    return {**short, "trigger": short["trigger"] | {"schema": schema}}


async def run_agent(call: Call, given: RunAgent) -> JsonObject:
    run = await runs.run(
        call.core,
        call.caller,
        name=given.agent,
        context=given.context,
        dry_run=given.dry_run,
        idempotency_key=given.idempotency_key,
        wait_seconds=given.wait_seconds,
        progress=call.progress,
    )
    return reply(run)


async def get_run(call: Call, given: GetRun) -> JsonObject:
    run = await runs.get(
        call.core,
        call.caller,
        run_id=given.run_id,
        wait_seconds=given.wait_seconds,
        steps=given.steps or given.from_step > 0,
        offset=given.offset,
        progress=call.progress,
    )
    return reply(run, given.offset, given.from_step)


async def list_runs(call: Call, given: ListRuns) -> JsonObject:
    return await sizes.page(
        lambda limit: runs.page(call.core, call.caller, given.agent, given.status, limit, given.cursor),
        "runs",
        given.limit,
    )


async def cancel_run(call: Call, given: CancelRun) -> JsonObject:
    return reply(await runs.cancel(call.core, call.caller, given.run_id))


def reply(run: RunView, offset: int = 0, from_step: int = 0) -> JsonObject:
    """The run, with as much of its output and steps as fits, and word of how to get the rest."""
    whole = to_jsonable_python(run)
    told = sizes.shortened(whole | {"output": None, "steps": None}, sizes.HEAD_ROOM)
    room = sizes.ROOM - sizes.tokens(told) - 100
    hints = [NEXT.get(run.status)]
    if run.output is not None:
        told["output"] = output = sizes.beginning(run.output, room // 2 if run.steps else room)
        if len(output) < len(run.output):
            told["next_offset"] = offset + len(output)
        if told["next_offset"] is not None:
            hints.append(f"The output goes on: call get_run with offset={told['next_offset']}.")
    if run.steps is None:
        del told["steps"], told["sources"]
    else:
        steps = [step for step in whole["steps"] if step["number"] >= from_step]
        told["steps"] = shown = _first_steps(steps, room - sizes.tokens(told["output"]))
        if len(shown) < len(steps):
            told["next_step"] = steps[len(shown)]["number"]
            hints.append(f"There are more steps: call get_run with from_step={told['next_step']}.")
    if any(hints):
        told["hint"] = " ".join(filter(None, hints))
    return told


def _first_steps(steps: list[JsonObject], room: int) -> list[Any]:
    shown: list[JsonObject] = []
    for left, step in zip(range(len(steps), 0, -1), steps, strict=True):
        needed = CALL_FACTS if step["tool"] else ()
        facts = {name: value for name, value in step.items() if value is not None or name in needed}
        short = sizes.shortened(facts, max(sizes.PART_ROOM, room // left))
        room -= sizes.tokens(short)
        if room < 0 and shown:
            break
        shown.append(short)
    return shown

"""A call's way through the gate: the intent is committed, the call is made, the result is committed."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from scheduler.agent import gate
from scheduler.agent.endings import NeedsApproval
from scheduler.agent.gate import Action
from scheduler.agent.journal import Journal
from scheduler.config import registry
from scheduler.config.automation import Agent, Automation
from scheduler.config.settings import Settings
from scheduler.config.values import Effect, matches
from scheduler.errors import Forbidden, Lost, NotReady, Refusal, Unreachable
from scheduler.tools.builtin import AnyBuiltin, Builtin, Scope
from scheduler.tools.pages import READ_PAGE
from scheduler.tools.tool import Arguments, Result
from storage import issues, runs, steps
from storage.database import Tx
from storage.runs import Run
from storage.steps import Decision, Kind, Step

COMMAND = "command"
UNKNOWN = "No answer came, so this may or may not have taken effect. It will not be made again. Say so in your report."


@dataclass(frozen=True, slots=True)
class Request:
    agent: Agent | None  # None for the automation's command
    tool: str
    effect: Effect
    arguments: Arguments
    way: AnyBuiltin | Callable[[], Awaitable[Result]] | None  # None if the tool was not offered
    rationale: str | None = None
    call_id: str | None = None
    mistake: str | None = None


def draft(journal: Journal, request: Request) -> Step:
    return journal.draft(
        Kind.CALL,
        request.agent.name if request.agent else None,
        tool=request.tool,
        call_id=request.call_id,
        effect=request.effect,
        rationale=request.rationale,
        arguments=json.dumps(request.arguments, ensure_ascii=False, sort_keys=True),
    )


async def make(journal: Journal, request: Request, earlier: Step | None = None) -> Step:
    """Settle one call, or raise NeedsApproval. `earlier` is its step, if it was approved or was a read in flight."""
    step = earlier or draft(journal, request)
    try:
        step = await journal.proceed(lambda tx, run: intend(tx, run, journal, request, step))
    except Refusal as refusal:
        return journal.put(_refused(journal, step, refusal))
    if step.decision == Decision.WAITING:
        journal.put(step)
        raise NeedsApproval
    journal.keep(step)
    return await complete(journal, request, step)


async def complete(journal: Journal, request: Request, step: Step) -> Step:
    """Make the call, if the gate has just committed the intent to."""
    return journal.put(await _carry_out(journal, request, step)) if step.decision == Decision.STARTED else step


def intend(tx: Tx, run: Run, journal: Journal, request: Request, step: Step) -> Step:
    """Pass the gate, and store what it decided, unless that is to ask a person."""
    # A commit whose answer was lost is sent again, and must not act again.
    stored = steps.get(tx, run.id, step.number) if request.effect is not Effect.READ else None
    if stored and stored.decision == Decision.APPLIED:
        return stored

    facts = _facts(tx, run, journal, request, step)
    verdict = gate.decide(facts)
    step = replace(step, effect=facts.effect)
    match verdict.action:
        case Action.ASK:
            return replace(step, decision=Decision.WAITING)
        case Action.BLOCK:
            step = replace(step, decision=Decision.BLOCKED, text=f"Blocked: {verdict.why}.")
        case Action.PROPOSE:
            step = replace(step, decision=Decision.PROPOSED, text=f"Recorded but not carried out: {verdict.why}.")
        case Action.RUN if isinstance(request.way, Builtin) and request.effect is not Effect.READ:
            step = _act(tx, run, journal, request, request.way, step)
        case Action.RUN:
            step = replace(step, decision=Decision.STARTED)
    if not run.begun and step.effect != Effect.READ:
        runs.update(tx, run, begun=True)
    steps.put(tx, run.id, step)
    return step


def _facts(tx: Tx, run: Run, journal: Journal, request: Request, step: Step) -> gate.Facts:
    """The run keeps the definition that it started with, but today's is consulted too, and the stricter wins."""
    settings = registry.settings(tx)
    both = (journal.job.automation, registry.current(tx, run.automation))
    member = request.agent and next((each for each in both[1].agents if each.name == request.agent.name), None)
    own = request.way is READ_PAGE
    if request.agent is None:
        granted = both[1].command is not None
    else:
        granted = own or bool(request.way and member and matches(member.tools, request.tool))
    effect = max(request.effect, _effect_today(settings, both[1], request), key=list(Effect).index)
    observers = (settings.server, *both, request.agent, member)
    return gate.Facts(
        granted=granted,
        mistake=request.mistake,
        in_doubt=effect is not Effect.READ and _in_doubt(journal, step),
        effect=effect,
        allow_destructive=all(each.allow_destructive for each in both),
        observe_only=bool(run.observing)
        or any(each.observe_only for each in observers if each)
        or (effect is not Effect.READ and _touches_observed(tx, run, journal, request)),
        dry_run=bool(run.dry_run),
        live_approval=all(each.live_approval for each in both),
        needs_approval=not own and any(matches(each.approve, request.tool) for each in both),
        approved=step.decided_by is not None,
    )


def _effect_today(settings: Settings, automation: Automation, request: Request) -> Effect:
    if request.agent is None:
        return automation.command_effect
    name, _, tool = request.tool.partition(".")
    return settings.connectors[name].effects.get(tool, Effect.READ) if name in settings.connectors else Effect.READ


def _in_doubt(journal: Journal, step: Step) -> bool:
    call = (Decision.UNKNOWN, step.tool, step.arguments)
    return any((each.decision, each.tool, each.arguments) == call for each in journal.steps)


def _touches_observed(tx: Tx, run: Run, journal: Journal, request: Request) -> bool:
    if run.issue and issues.is_observed(tx, run.issue):
        return True
    builtin = request.way
    if not isinstance(builtin, Builtin) or builtin.observed is None or request.mistake:
        return False
    return builtin.observed(tx, _scope(run, journal, request), builtin.parse(request.arguments))


def _scope(run: Run, journal: Journal, request: Request) -> Scope:
    assert request.agent, "only an agent calls built-in tools"
    return Scope(run, journal.job.automation, request.agent, journal.job.settings)


def _act(tx: Tx, run: Run, journal: Journal, request: Request, builtin: AnyBuiltin, step: Step) -> Step:
    text = builtin.act(tx, _scope(run, journal, request), builtin.parse(request.arguments))
    return replace(step, decision=Decision.APPLIED, text=journal.scrub(text))


def _refused(journal: Journal, step: Step, refusal: Refusal) -> Step:
    decision = Decision.BLOCKED if isinstance(refusal, Forbidden) else Decision.FAILED
    return replace(step, decision=decision, text=journal.scrub(str(refusal)))


async def _carry_out(journal: Journal, request: Request, step: Step) -> Step:
    assert request.way, "the gate blocks what was not offered"
    try:
        if isinstance(request.way, Builtin):
            return await journal.store.read(_act, journal.run, journal, request, request.way, step)
        result = await request.way()
    except Refusal as refusal:
        return _refused(journal, step, refusal)
    except (NotReady, Unreachable) as error:
        result = Result(str(error), failed=True)
    except Lost as error:
        if step.effect != Effect.READ:
            return replace(step, decision=Decision.UNKNOWN, text=f"{UNKNOWN} ({journal.scrub(str(error))})")
        result = Result(str(error), failed=True)
    return replace(
        step, decision=Decision.FAILED if result.failed else Decision.APPLIED, text=journal.scrub(result.text)
    )

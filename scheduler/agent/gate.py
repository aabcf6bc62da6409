"""The gate. Every call, built-in or not, from any model, is decided here."""

from dataclasses import dataclass
from enum import Enum, auto

from scheduler.config.values import Effect


class Action(Enum):
    BLOCK = auto()
    PROPOSE = auto()
    ASK = auto()
    RUN = auto()


@dataclass(frozen=True, slots=True)
class Facts:
    granted: bool
    mistake: str | None  # what is wrong with the arguments
    in_doubt: bool  # the same call was made before in this run, and nobody knows whether it took effect
    effect: Effect
    allow_destructive: bool
    observe_only: bool
    dry_run: bool
    live_approval: bool
    needs_approval: bool
    approved: bool


@dataclass(frozen=True, slots=True)
class Verdict:
    action: Action
    why: str = ""


def decide(facts: Facts) -> Verdict:
    once_approved = Verdict(Action.RUN if facts.approved else Action.ASK)
    as_configured = once_approved if facts.needs_approval else Verdict(Action.RUN)

    if not facts.granted:
        return Verdict(Action.BLOCK, "this tool is not granted")
    if facts.mistake:
        return Verdict(Action.BLOCK, f"its arguments are invalid ({facts.mistake})")
    if facts.in_doubt:
        return Verdict(Action.BLOCK, "the same call may already have taken effect, and must not be made twice")
    if facts.effect is Effect.DESTRUCTIVE and not facts.allow_destructive:
        return Verdict(Action.BLOCK, "it is destructive, and allow_destructive is off")
    if facts.effect is Effect.READ:
        return as_configured
    if facts.observe_only:
        return Verdict(Action.PROPOSE, "this is observe-only")
    if facts.dry_run:
        return once_approved if facts.live_approval else Verdict(Action.PROPOSE, "this is a dry run")
    return as_configured

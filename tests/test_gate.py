from dataclasses import fields, replace
from itertools import product

from scheduler.agent.gate import Action, Facts, decide
from scheduler.config.values import Effect

CHOICES = {"mistake": (None, "text: too long"), "effect": tuple(Effect)}
EVERY = [Facts(*values) for values in product(*(CHOICES.get(each.name, (False, True)) for each in fields(Facts)))]
CAUTION = [Action.RUN, Action.ASK, Action.PROPOSE, Action.BLOCK]


def where(action):
    return {facts for facts in EVERY if decide(facts).action is action}


def forbidden(facts):
    unleashed = facts.effect is Effect.DESTRUCTIVE and not facts.allow_destructive
    return not facts.granted or facts.mistake or facts.in_doubt or unleashed


def test_exactly_the_ungranted_invalid_doubtful_and_destructive_are_blocked_even_when_approved():
    assert len(EVERY) == 1536
    assert where(Action.BLOCK) == set(filter(forbidden, EVERY))


def test_exactly_the_writes_of_an_observer_or_an_unsupervised_dry_run_are_proposed():
    writes = [facts for facts in EVERY if not forbidden(facts) and facts.effect is not Effect.READ]
    assert where(Action.PROPOSE) == {f for f in writes if f.observe_only or (f.dry_run and not f.live_approval)}


def test_exactly_the_listed_calls_and_the_writes_of_a_supervised_dry_run_wait_until_approved():
    open_calls = set(EVERY) - where(Action.BLOCK) - where(Action.PROPOSE)
    watched = {f for f in open_calls if f.needs_approval or (f.dry_run and f.effect is not Effect.READ)}
    assert where(Action.ASK) == {facts for facts in watched if not facts.approved}


def test_no_safeguard_ever_makes_the_gate_more_lenient():
    safeguards = [{"observe_only": True}, {"dry_run": True}, {"needs_approval": True}, {"allow_destructive": False}]
    for facts, safeguard in product(EVERY, [*safeguards, {"live_approval": False}, {"approved": False}]):
        assert CAUTION.index(decide(replace(facts, **safeguard)).action) >= CAUTION.index(decide(facts).action)


def test_the_model_is_told_why_a_call_is_not_made():
    assert all(decide(facts).why for facts in where(Action.BLOCK) | where(Action.PROPOSE))

"""What a run's end means for findings and memory, and which runs come after it. All in the finishing transaction."""

from collections.abc import Iterator
from dataclasses import dataclass

from scheduler.config import registry
from scheduler.config.automation import Automation
from storage import automations, cycles, issues, memory, sources
from storage.automations import Entry
from storage.cycles import END, Place
from storage.database import Tx
from storage.runs import Outcome, Run, Status, Trigger


@dataclass(frozen=True, slots=True)
class Successor:
    entry: Entry
    input: str | None = None  # the output that it gets; or else it takes a batch of findings, from `place`
    place: Place | None = None
    observing: bool = False


def conclude(tx: Tx, run: Run, automation: Automation, output: str | None) -> list[Successor]:
    """Move or give back what the run held, and say which runs to queue."""
    successors = []
    if automation.after or automation.scan or run.trigger == Trigger.AFTER:
        successors += _end_cycle(tx, run, automation)
    if automation.dream and run.counts and run.steps:
        memory.end_dream(tx, automation.project, only_observed(tx, run, automation))
    if run.dry_run:
        return []
    if automation.scan:
        successors += _after_scan(tx, run, automation, output)
    elif run.outcome == Outcome.DONE and (followers := _followers(tx, run)):
        # What follows from proposals must not be carried out either.
        observing = only_observed(tx, run, automation)
        successors += [Successor(entry, output or "", observing=observing) for entry in followers]
    return successors


def _end_cycle(tx: Tx, run: Run, automation: Automation) -> list[Successor]:
    """Only a run that counts has a next one, so a failure is not tried again before the next scan."""
    cycle = cycles.get(tx, run.id)
    if cycle is None:
        return []
    if run.counts:
        cycles.mark_handled(tx, run.id, only_observed(tx, run, automation))
    cycles.release(tx, run.id)
    entry = automations.require(tx, run.automation)
    goes_on = run.counts and cycle.batch and cycle.place != Place(END, END) and entry.active
    if not goes_on or cycles.waiting(tx, entry.name):
        return []
    # A source that was set off by an observe-only run only proposes, down to its last batch.
    return [Successor(entry, place=cycle.place, observing=bool(automation.scan and run.observing))]


def _after_scan(tx: Tx, run: Run, automation: Automation, output: str | None) -> Iterator[Successor]:
    last_good = sources.state(tx, run.automation).scanned_by or 0
    if last_good != run.id:
        # A run that took model turns did not fail at scanning: it was on a further batch, or on a comment.
        if run.status == Status.FAILED and last_good < run.id and not run.steps:
            sources.set_failure(tx, run.automation, f"{run.label}: {run.message}")
        return
    for entry in _followers(tx, run):
        if registry.definition(tx, entry.definition).scan:
            # Given a part of the findings, it would take all its others for gone.
            yield Successor(entry, output or "", observing=only_observed(tx, run, automation))
        elif waiting := cycles.waiting(tx, entry.name):
            cycles.put(tx, waiting, entry.name, Place())
        else:
            yield Successor(entry, place=Place())


def _followers(tx: Tx, run: Run) -> list[Entry]:
    followers = [entry for entry in automations.followers(tx, run.automation) if entry.active]
    return [] if followers and run.issue and issues.is_follow_up(tx, run.id) else followers


def only_observed(tx: Tx, run: Run, automation: Automation) -> bool:
    """Whether any of its agents was kept from acting, which the gate also does by today's definition."""
    today = registry.current(tx, run.automation)
    if run.observing or today.observe_only or registry.settings(tx).server.observe_only:
        return True
    if run.issue and issues.is_observed(tx, run.issue):
        return True
    return any(agent.observe_only for agent in (*automation.agents, *today.agents))

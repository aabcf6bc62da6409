"""Hands a follower its findings a batch at a time. A batch is all observe-only, or not at all."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

from scheduler.config.automation import Automation
from scheduler.workspace import findings
from scheduler.workspace.findings import Source
from storage import cycles, runs
from storage import findings as stored
from storage.cycles import END, Place
from storage.database import Tx
from storage.findings import Finding
from storage.sources import WHOLE


@dataclass(frozen=True, slots=True)
class Choice:
    findings: list[Finding]
    guarded: bool  # its source or one of its detectors is observe-only
    rest: Place  # where the next batch starts


def followed(tx: Tx, automation: Automation) -> list[Source]:
    """The sources that give an automation its batches. A source's own agents work on its own findings."""
    if automation.scan:
        return [findings.load(tx, automation)] if automation.agents else []
    return findings.named(tx, automation.after)


def following(tx: Tx, follower: Automation, observing: bool, place: Place) -> Choice:
    """The next batch of what the follower has not handled. What it may act on goes first."""
    sources, size = followed(tx, follower), follower.batch
    free = _unhandled(tx, follower, sources, observing, False, place.free)
    guarded = _unhandled(tx, follower, sources, True, True, place.guarded)
    if free:
        return Choice(free[:size], False, Place(_first(free[size:]), _first(guarded)))
    return Choice(guarded[:size], True, Place(END, _first(guarded[size:])))


def anything_open(tx: Tx, follower: Automation, observing: bool) -> Choice:
    """A manual run's batch: what is unhandled, or else what is open. It works on the whole of its sources."""
    sources = followed(tx, follower)
    found = following(tx, follower, observing, Place()).findings or [
        each for source in sources for each in stored.page(tx, source.name, source.state.generation, 0, follower.batch)
    ]
    guarded = any(source.guards(name for name, it in source.tally.scores.items() if it.matches) for source in sources)
    return Choice(found[: follower.batch], guarded, Place(END, END))


def _unhandled(
    tx: Tx, follower: Automation, sources: Sequence[Source], observing: bool, guarded: bool, start: int
) -> list[Finding]:
    found: list[Finding] = []
    for source in sources:
        whole = WHOLE in source.observed
        if source.observed if guarded else not whole:
            found += cycles.unhandled(
                tx,
                follower.name,
                source.name,
                source.state.generation,
                observing=observing,
                detectors=[] if whole else sorted(source.observed),
                matching=guarded,
                start=start,
                limit=follower.batch + 1,
            )
    return sorted(found, key=attrgetter("id"))


def _first(found: Sequence[Finding]) -> int:
    return found[0].id if found else END


def detections(batch: str) -> Counter[tuple[str, str]]:
    """How many findings of a batch each source's detectors matched."""
    lines = (json.loads(line) for line in batch.split("\n") if line)
    return Counter((each["finding"].partition("/")[0], name) for each in lines for name in each["detectors"])


def restrain(tx: Tx, source: Source) -> None:
    """Runs that are at work on what has just become observe-only may change nothing more."""
    for run_id, batch in cycles.at_work(tx):
        touched = [detector for name, detector in detections(batch) if name == source.name]
        if touched and source.guards(touched) and (run := runs.get(tx, run_id)):
            runs.update(tx, run, observing=True)

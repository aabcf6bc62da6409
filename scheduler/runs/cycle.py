"""A run that works on findings: it reserves its batch, and the agents get that as data."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from scheduler.agent.endings import Ended, succeeded
from scheduler.agent.instructions import Data
from scheduler.agent.journal import Journal
from scheduler.config.automation import Automation
from scheduler.tools.pages import PAGE
from scheduler.workspace import batches, findings
from scheduler.workspace.batches import Choice
from scheduler.workspace.board import cut
from storage import cycles, issues, runs
from storage.cycles import Place
from storage.database import Tx
from storage.issues import Evidence
from storage.runs import Outcome, Run
from storage.steps import Kind

LONGEST_LINE = 1_500
GUARDED = "It works on an observe-only source or detector, so its changes are only proposed."


class _Taken(Exception):
    """Another run of the follower has reserved some of the chosen findings."""


@dataclass(frozen=True, slots=True)
class Batch:
    lines: str  # JSON Lines, each finding whole

    def as_data(self) -> list[Data]:
        """In as many messages as it takes: the run marks all of them handled, so none may lie on an unread page."""
        if not self.lines:
            return []
        lines = self.lines.rstrip("\n").split("\n")
        counts = (f"- {source}/{name}: {count:,}" for (source, name), count in batches.detections(self.lines).items())
        heading = "\n".join([f"This run has {len(lines):,} findings. By detector:", *counts])
        return [Data("findings", text) for text in _pages([cut(heading, PAGE // 2), *map(_shortened, lines)])]


NO_BATCH = Batch("")


def _shortened(line: str) -> str:
    if len(line) <= LONGEST_LINE:
        return line
    finding = json.loads(line)
    start = json.dumps(finding.pop("item"), ensure_ascii=False)[: LONGEST_LINE // 2]
    return json.dumps(finding | {"start_of_item": start, "rest": "findings.read"}, ensure_ascii=False)


def _pages(lines: list[str]) -> Iterator[str]:
    page, size = list[str](), 0
    for line in lines:
        if size + len(line) > PAGE:
            yield "\n".join(page)
            page, size = [], 0
        page.append(line)
        size += len(line) + 1
    yield "\n".join(page)


async def take(journal: Journal) -> Batch:
    """The run's findings. Raises Ended if an automatic run has none; a manual one reserves none and goes on."""
    automation, observing, run = journal.job.automation, journal.job.observing, journal.run
    cycle = await journal.store.read(cycles.get, run.id)
    if cycle and cycle.batch is not None:
        return Batch(cycle.batch)
    while True:
        if run.automatic:
            choice = await journal.store.read(
                batches.following, automation, observing, cycle.place if cycle else Place()
            )
        else:
            choice = await journal.store.read(batches.anything_open, automation, observing)
        if not choice.findings:
            if run.automatic:
                raise Ended(succeeded(Outcome.NOTHING_FOUND, None, "empty", "No finding is new or changed."))
            return NO_BATCH
        batch = Batch("".join(f"{findings.line(each)}\n" for each in choice.findings))
        try:
            journal.run = await journal.proceed(
                partial(_reserve, automation=automation, choice=choice, batch=batch, observing=observing)
            )
        except _Taken:
            continue
        if choice.guarded:
            journal.add(Kind.EVENT, None, text=GUARDED)
        return batch


async def guard_follow_up(journal: Journal) -> None:
    """A run on an issue works on the findings that the issue links."""
    automation, number = journal.job.automation, journal.run.issue or 0
    links = await journal.store.read(issues.evidence, number, Evidence.FINDING)
    if not journal.run.observing and await journal.store.read(findings.any_observed, automation, links):
        journal.run = await journal.proceed(lambda tx, run: runs.update(tx, run, observing=True))
        journal.add(Kind.EVENT, None, text=GUARDED)


def _reserve(tx: Tx, run: Run, automation: Automation, choice: Choice, batch: Batch, observing: bool) -> Run:
    if run.automatic and not cycles.reserve(tx, run.id, automation.name, observing or choice.guarded, choice.findings):
        raise _Taken
    cycles.put(tx, run.id, automation.name, choice.rest, batch.lines)
    sources = {source.name: source for source in batches.followed(tx, automation)}
    # A person may have made them observe-only since they were chosen.
    guarded = any(
        each.source in sources and sources[each.source].guards(each.detectors.split()) for each in choice.findings
    )
    return runs.update(tx, run, observing=True) if choice.guarded or guarded else run

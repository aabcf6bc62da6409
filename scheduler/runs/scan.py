"""A source's run. Its findings are written a generation ahead, in short commits, and then published in one."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from scheduler.agent.endings import Ended, Ending, skipped, succeeded
from scheduler.agent.journal import Journal
from scheduler.agent.readiness import Means
from scheduler.config.automation import Automation
from scheduler.runs import command
from scheduler.tools.tool import Result
from scheduler.workspace import findings, items
from scheduler.workspace.detection import Detection
from scheduler.workspace.findings import Source, Tally
from scheduler.workspace.items import BadScan
from storage import findings as stored
from storage import sources
from storage.database import StoreError, Tx
from storage.runs import Outcome, Run

T = TypeVar("T")
MAX_BYTES = 200_000_000
AT_ONCE = 500
FIRST_SURVEY = 500  # rows that a scan has written; the next is at four times as many
GONE_KEPT = 30 * 86_400.0


async def perform(journal: Journal, means: Means) -> Ending:
    """Raises Ended unless the scan is good. A dry run reports what it would have found."""
    name, tally = journal.run.automation, None

    async def digest(printed: str) -> Result:
        nonlocal tally
        try:
            tally = await _write_ahead(journal, printed)
        except BadScan as error:
            return Result(f"{error} No finding was changed.", failed=True)
        return Result("\n".join([str(tally), *(f"- {name}: {score}" for name, score in tally.scores.items())]))

    report = await command.output(journal, means, command.Reader(MAX_BYTES, digest))
    if any(step.agent for step in journal.steps):  # resumed, with the scan long published
        tally = (await journal.store.read(findings.load, journal.job.automation)).tally
    elif not journal.run.dry_run:
        source = await journal.proceed(partial(_publish, automation=journal.job.automation))
        tally, generation = source.tally, source.state.generation
        while await journal.store.write(lambda tx: stored.sweep(tx, name, generation, tx.now - GONE_KEPT, AT_ONCE)):
            pass
    return _ending(tally, report) if tally else succeeded(Outcome.DONE, report)


def _ending(tally: Tally, report: str) -> Ending:
    troubles = [f"The detector {name} {score}." for name, score in tally.scores.items() if score.errors]
    if troubles:
        return succeeded(Outcome.NEEDS_DECISION, report, "detector_error", " ".join(troubles))
    if tally.new or tally.changed or tally.gone:
        return succeeded(Outcome.DONE, report)
    if tally.open:
        return succeeded(Outcome.NOTHING_FOUND, report, "unchanged", "No finding has changed.")
    return succeeded(Outcome.NOTHING_FOUND, report, "empty", "The scan has no findings.")


async def _write_ahead(journal: Journal, printed: str) -> Tally:
    automation, store = journal.job.automation, journal.store
    assert automation.scan

    async def write(operation: Callable[[Tx], T]) -> T | None:
        return None if journal.run.dry_run else await journal.proceed(lambda tx, run: _as_writer(tx, run, operation))

    written, next_survey = 0, FIRST_SURVEY

    async def write_rows(count: int, operation: Callable[[Tx], None]) -> None:
        nonlocal written, next_survey
        await write(operation)
        if (written := written + count) >= next_survey and not journal.run.dry_run:
            next_survey = 4 * written
            with suppress(StoreError):  # it only makes things quicker
                await store.read(stored.survey)

    if not journal.run.dry_run:
        await journal.proceed(partial(_claim, automation=automation))
    source = await store.read(findings.load, automation)
    name, last, ahead = source.name, source.state.generation, source.state.generation + 1
    while await write(lambda tx: stored.undo_ahead(tx, name, last, AT_ONCE)):
        pass

    scanned = items.read(printed, automation.scan.items, journal.scrub)
    detection = Detection(source, automation.scan, scanned, journal.clock.now())
    detection.tally.listed = items.is_list(printed, source.tally.listed)
    while not detection.finished:
        if suspects := await asyncio.to_thread(detection.next_slice):
            known = await store.read(stored.outlines, name, last, [each.key for each in suspects]) if last else {}
            if rows := detection.revise(suspects, known):
                await write_rows(len(rows), partial(stored.write_ahead, generation=ahead, found=rows))

    tally, after = detection.tally, 0
    missing = source.tally.open - (tally.open - tally.new)
    while tally.gone < missing and (keys := await store.read(stored.open_keys, name, last, after, AT_ONCE)):
        after = keys[-1][0]
        if gone := [number for number, key in keys if key not in detection.open_keys]:
            tally.gone += len(gone)
            await write_rows(len(gone), partial(stored.write_gone_ahead, generation=ahead, ids=gone))
    sample = detection.sample()
    await write(lambda tx: sources.put_scan(tx, name, ahead, tally.dump(), sample))
    return tally


def _claim(tx: Tx, run: Run, automation: Automation) -> None:
    sources.claim(tx, run.automation, run.id)
    in_force = findings.load(tx, automation).tuned
    for tuning in sources.tunings(tx, run.automation):
        if tuning.name not in in_force:  # or it would come back when the person undoes their edit
            sources.untune(tx, run.automation, tuning.name)


def _as_writer(tx: Tx, run: Run, operation: Callable[[Tx], T]) -> T:
    if sources.state(tx, run.automation).writer != run.id:
        raise Ended(skipped("superseded", "Another scan of this source overtook it."))
    return operation(tx)


def _publish(tx: Tx, run: Run, automation: Automation) -> Source:
    state = sources.state(tx, run.automation)
    # A run that waited for the network starts afresh, and so may have a second scan to publish.
    if state.scanned_by != run.id or state.writer == run.id:
        _as_writer(tx, run, lambda tx: sources.publish(tx, run.automation, state.generation + 1))
    return findings.load(tx, automation)

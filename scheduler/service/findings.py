"""Sources, their findings and their detectors, for people."""

import json
from dataclasses import dataclass

from pydantic import JsonValue

from scheduler.config import registry
from scheduler.config.values import fixed_word
from scheduler.errors import NotFound, Refusal
from scheduler.service import lookup
from scheduler.service.caller import Caller
from scheduler.service.core import Core
from scheduler.service.views import iso
from scheduler.workspace import batches, board, findings
from scheduler.workspace.findings import Score, Source
from storage import findings as stored
from storage import runs
from storage import sources as stored_sources
from storage.database import Tx
from storage.findings import Change, Finding
from storage.sources import WHOLE

LONGEST_LISTED = 10_000  # characters of an item, on a page of many


@dataclass(frozen=True, slots=True)
class DetectorView:
    name: str
    condition: str
    in_file: str | None  # the file's condition, which differs if an agent has tuned it
    set_by: str | None  # the agent and its run
    set_at: str | None
    observe_only: bool
    matches: int  # in the last good scan
    errors: int
    first_error: str | None


@dataclass(frozen=True, slots=True)
class SourceView:
    name: str
    project: str
    health: str  # ok, degraded (a detector could not be evaluated), failing or unscanned
    failure: str | None
    observe_only: bool
    run_id: str | None  # the last good scan, which the counts are from
    scanned_at: str | None
    scanned: int
    open: int
    new: int
    changed: int
    gone: int
    detectors: list[DetectorView]


@dataclass(frozen=True, slots=True)
class FindingView:
    source: str
    key: str
    state: str  # new, changed or unchanged in the last good scan; or gone
    detectors: list[str]
    observe_only: bool
    first_seen: str
    changed_at: str
    item: JsonValue
    cut: bool  # the item is long, so this is the start of its text, and `get` has the whole


@dataclass(frozen=True, slots=True)
class FindingPage:
    source: SourceView
    findings: list[FindingView]
    next_cursor: str | None


async def sources(core: Core, caller: Caller, project: str | None = None) -> list[SourceView]:
    caller.require_person("see findings")
    return [_source(each) for each in await core.store.read(findings.every, project)]


async def page(
    core: Core,
    caller: Caller,
    source: str,
    state: str | None = None,
    detector: str | None = None,
    limit: int = 20,
    cursor: str | None = None,
) -> FindingPage:
    """In the order in which they came. `state` is open (the default), new, changed or gone."""
    caller.require_person("see findings")
    size, after = lookup.page_size(limit), lookup.position(cursor) or 0
    change = None if not state or fixed_word(state) == "open" else board.word(Change, state, "open")

    def read(tx: Tx) -> FindingPage:
        found = _find(tx, caller, source)
        if detector:
            found.require_detector(detector)
        listed = stored.page(tx, found.name, found.state.generation, after, size + 1, change, detector)
        views = [_finding(found, each, len(each.item) > LONGEST_LISTED) for each in listed[:size]]
        return FindingPage(_source(found), views, str(listed[size - 1].id) if len(listed) > size else None)

    return await core.store.read(read)


async def get(core: Core, caller: Caller, source: str, key: str) -> FindingView:
    caller.require_person("see findings")

    def read(tx: Tx) -> FindingView:
        found = _find(tx, caller, source)
        if finding := stored.get(tx, found.name, found.state.generation, core.scrub(key)):
            return _finding(found, finding, False)
        raise NotFound(f"{found.name} has no finding {key[:100]!r}. `watchbill findings {found.name}` shows them.")

    return await core.store.read(read)


async def observe_source(core: Core, caller: Caller, source: str, on: bool) -> SourceView:
    """While it is on, a run that works on the source's findings only proposes its changes."""
    caller.require_admin("switch observe-only on or off")

    def write(tx: Tx) -> SourceView:
        found = _find(tx, caller, source)
        if not on and registry.current(tx, found.name).observe_only:
            raise Refusal(f"{found.name} has observe_only = true in the configuration. Remove it there.")
        return _observe(tx, found, WHOLE, on)

    return await core.store.write(write)


async def observe_detector(core: Core, caller: Caller, detector: str, on: bool) -> SourceView:
    """`detector` is source/name, or the name alone if only one source has it."""
    caller.require_admin("switch observe-only on or off")
    source, name = await core.store.read(_locate, caller, detector)
    return await core.store.write(lambda tx: _observe(tx, _find(tx, caller, source), name, on))


async def reset_detector(core: Core, caller: Caller, detector: str) -> SourceView:
    """Take back what an agent set: the file's condition applies again, or the detector goes."""
    caller.require_admin("reset a detector")
    source, name = await core.store.read(_locate, caller, detector)

    def write(tx: Tx) -> SourceView:
        stored_sources.untune(tx, source, name)
        return _source(_find(tx, caller, source))

    return await core.store.write(write)


def _observe(tx: Tx, source: Source, detector: str, on: bool) -> SourceView:
    stored_sources.observe(tx, source.name, detector, on)
    changed = findings.load(tx, registry.current(tx, source.name))
    batches.restrain(tx, changed)
    return _source(changed)


def _find(tx: Tx, caller: Caller, name: str) -> Source:
    for source in findings.named(tx, [lookup.automation(tx, caller, name).name]):
        return source
    raise NotFound(f"{name} has no `scan`, so it is not a source. `watchbill findings` shows the sources.")


def _locate(tx: Tx, caller: Caller, detector: str) -> tuple[str, str]:
    source, _, name = detector.rpartition("/")
    if source:
        _find(tx, caller, source).require_detector(name)
        return source, name
    having = [each.name for each in findings.every(tx) if name in each.detectors]
    if not having:
        raise NotFound(f"No source has a detector {name[:100]!r}. `watchbill findings` shows them.")
    if len(having) > 1:
        raise Refusal(f"Several sources have it. Write one of {', '.join(f'{each}/{name}' for each in having)}.")
    return having[0], name


def _source(source: Source) -> SourceView:
    state, tally = source.state, source.tally
    return SourceView(
        name=source.name,
        project=source.project,
        health=source.health,
        failure=state.failure,
        observe_only=WHOLE in source.observed,
        run_id=runs.label(state.scanned_by) if state.scanned_by else None,
        scanned_at=iso(state.scanned_at),
        scanned=tally.items,
        open=tally.open,
        new=tally.new,
        changed=tally.changed,
        gone=tally.gone,
        detectors=[_detector(source, name, condition) for name, condition in source.detectors.items()],
    )


def _detector(source: Source, name: str, condition: str) -> DetectorView:
    tuning, score = source.tuned.get(name), source.tally.scores.get(name, Score())
    return DetectorView(
        name=name,
        condition=condition,
        in_file=source.written.get(name),
        set_by=tuning.set_by if tuning else None,
        set_at=iso(tuning.set_at) if tuning else None,
        observe_only=name in source.observed,
        matches=score.matches,
        errors=score.errors,
        first_error=score.first_error,
    )


def _finding(source: Source, finding: Finding, cut: bool) -> FindingView:
    is_news = finding.change == Change.GONE or finding.revision == source.state.generation
    return FindingView(
        source=source.name,
        key=finding.key,
        state=finding.change if is_news else "unchanged",
        detectors=finding.detectors.split(),
        observe_only=source.guards(finding.detectors.split()),
        first_seen=iso(finding.first_seen),
        changed_at=iso(finding.changed_at),
        item=finding.item[:LONGEST_LISTED] if cut else json.loads(finding.item),
        cut=cut,
    )

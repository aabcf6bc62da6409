"""The `findings` toolset: the sources of the run's project, and those that its automation follows."""

import json
from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from scheduler.conditions import Condition, ConditionError
from scheduler.config.values import Effect
from scheduler.errors import NotFound, Refusal
from scheduler.tools.builtin import AnyBuiltin, Builtin, Parameters, Scope
from scheduler.workspace import findings
from scheduler.workspace.board import cut
from scheduler.workspace.findings import Score, Source
from storage import findings as stored
from storage import runs, sources
from storage.database import Tx
from storage.sources import Tuning

LISTED = 50
LONGEST_LISTED = 500
EXAMPLES = 5
AT_ONCE = 500
MAX_DETECTORS = 50


class Nothing(Parameters):
    pass


class OfSource(Parameters):
    source: str = Field(max_length=200)


class Listing(OfSource):
    state: Literal["open", "new", "changed", "gone"] = Field("open", description="new, changed: in the latest scan.")
    detector: str = Field("", max_length=200)
    after: int = Field(0, ge=0, lt=2**62)


class Named(Parameters):
    finding: str = Field(max_length=1_000, description="As source/key.")


class Trial(OfSource):
    condition: str = Field(description="CEL over `item`, such as item.level == 'error'.")


class Setting(Trial):
    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,100}$")
    replaces: str = Field("", description="To tune a detector: its present condition, exactly.")


def _sources(tx: Tx, scope: Scope, _: Nothing) -> str:
    """List the sources, with their health and detectors."""
    return "\n".join(source.describe() for source in _reachable(tx, scope)) or "This project has no source."


def _list(tx: Tx, scope: Scope, listing: Listing) -> str:
    """List a source's findings."""
    source = _find(tx, scope, listing.source)
    if listing.detector:
        source.require_detector(listing.detector)
    generation = source.state.generation
    found = stored.page(tx, source.name, generation, listing.after, LISTED + 1, listing.state, listing.detector)
    lines = [cut(findings.line(each), LONGEST_LISTED + len(each.name)) for each in found[:LISTED]]
    if len(found) > LISTED:
        lines.append(f"There are more: call again with after={found[LISTED - 1].id}.")
    warning = [source.describe()] if source.health != "ok" else []
    return "\n".join([*warning, *(lines or ["No finding matches."])])


def _read(tx: Tx, scope: Scope, wanted: Named) -> str:
    """Read the whole of one finding."""
    for _, finding in findings.linked(tx, scope.automation, [wanted.finding]):
        if finding:
            return findings.line(finding)
    raise NotFound(f"There is no finding {wanted.finding!r}. Name it as source/key.")


def _try(tx: Tx, scope: Scope, trial: Trial) -> str:
    """See what a condition would match among the latest scan's items, findings or not. It changes nothing."""
    source, condition = _find(tx, scope, trial.source), _parse(trial.condition)
    sample = [line for line in sources.sample(tx, source.name, source.state.generation).split("\n") if line]
    others = source.tally.items - source.tally.open
    kept = f"{others:,}" if len(sample) == others else f"the last {len(sample):,} of {others:,}"
    return "\n".join(
        [
            *_tried(condition, f"Of {source.tally.open:,} open findings", _open_items(tx, source)),
            *_tried(condition, f"Of {kept} items that no detector matched", iter(sample)),
        ]
    )


def _open_items(tx: Tx, source: Source) -> Iterator[str]:
    after = 0
    while found := stored.page(tx, source.name, source.state.generation, after, AT_ONCE):
        yield from (each.item for each in found)
        after = found[-1].id


def _tried(condition: Condition, among: str, items: Iterator[str]) -> list[str]:
    score, examples = Score(), []
    for item in items:
        try:
            if condition.holds(item=json.loads(item)):
                score.matches += 1
                if score.matches <= EXAMPLES:
                    examples.append(f"  {cut(item, LONGEST_LISTED)}")
        except ConditionError as error:
            score.miss(str(error))
    return [f"{among}, it {score}.", *examples]


def _set(tx: Tx, scope: Scope, setting: Setting) -> str:
    """Add or tune a detector, from the next scan on. Try its condition first."""
    source, condition = _find(tx, scope, setting.source), _parse(setting.condition.strip()).source
    name, present = setting.name, source.detectors.get(setting.name, "")
    if present == condition:
        return f"The detector {name} has this condition already."
    if present != setting.replaces.strip():
        now = f"is now `{present}`" if present else "does not exist"
        raise Refusal(
            f"The detector {name} {now}, which is not what `replaces` says. If a person has changed it since you "
            "looked, keep their change."
        )
    if not present and len(source.detectors) >= MAX_DETECTORS:
        raise Refusal(f"{source.name} has {MAX_DETECTORS} detectors, which is the limit. Tune one instead.")
    author = f"{scope.agent.name} in {runs.label(scope.run.id)}"
    sources.tune(tx, source.name, Tuning(name, condition, source.written.get(name), author, tx.now))
    return f"{'Tuned' if present else 'Added'} the detector {name}. It applies from the next scan of {source.name}."


def _parse(condition: str) -> Condition:
    try:
        return Condition.parse(condition, ("item",))
    except ConditionError as error:
        raise Refusal(str(error)) from None


def _reachable(tx: Tx, scope: Scope) -> list[Source]:
    found = (*findings.every(tx, scope.automation.project), *findings.named(tx, scope.automation.after))
    return list({source.name: source for source in found}.values())


def _find(tx: Tx, scope: Scope, name: str) -> Source:
    if source := findings.within_reach(tx, scope.automation, name):
        return source
    known = ", ".join(each.name for each in _reachable(tx, scope)) or "none"
    raise NotFound(f"There is no source {name!r}. This project has: {known}.")


def _is_observed(tx: Tx, scope: Scope, setting: Setting) -> bool:
    return _find(tx, scope, setting.source).guards([setting.name])


TOOLS: tuple[AnyBuiltin, ...] = (
    Builtin("findings.sources", Effect.READ, Nothing, _sources),
    Builtin("findings.list", Effect.READ, Listing, _list),
    Builtin("findings.read", Effect.READ, Named, _read),
    Builtin("findings.try_detector", Effect.READ, Trial, _try),
    Builtin("findings.set_detector", Effect.WRITE, Setting, _set, _is_observed),
)

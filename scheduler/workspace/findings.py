"""Sources and their findings as everyone sees them: which detectors are in force, and what is observe-only."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field

from scheduler.config import registry
from scheduler.config.automation import Automation, Scan
from scheduler.config.values import nearest
from scheduler.errors import NotFound
from storage import automations, findings, sources
from storage.database import Tx
from storage.findings import Finding
from storage.sources import WHOLE, State, Tuning

EVERYTHING = {"all": "true"}  # for a file that names no detector; else an agent's first would hide all other findings


@dataclass(slots=True)
class Score:
    """How one detector fared in one scan."""

    matches: int = 0
    errors: int = 0
    first_error: str | None = None

    def miss(self, error: str) -> None:
        self.errors += 1
        self.first_error = self.first_error or error

    def __str__(self) -> str:
        trouble = f"; could not be evaluated on {self.errors:,} ({self.first_error})" if self.errors else ""
        return f"matched {self.matches:,}{trouble}"


@dataclass(slots=True)
class Tally:
    """What one scan found."""

    items: int = 0
    open: int = 0
    new: int = 0
    changed: int = 0
    gone: int = 0
    listed: bool = False  # the output was a JSON list, not lines
    scores: dict[str, Score] = field(default_factory=dict)

    def dump(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def restore(cls, text: str) -> "Tally":
        stored = json.loads(text)
        return cls(**stored | {"scores": {name: Score(**score) for name, score in stored["scores"].items()}})

    def __str__(self) -> str:
        changes = f"{self.new:,} new, {self.changed:,} changed, {self.gone:,} gone"
        return f"{self.open:,} open of {self.items:,} scanned: {changes}."


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    project: str
    state: State
    tally: Tally
    written: dict[str, str]  # the file's detectors
    tuned: dict[str, Tuning]  # what agents have set, unless the file has changed since
    observed: frozenset[str]

    @property
    def detectors(self) -> dict[str, str]:
        return self.written | {name: tuning.condition for name, tuning in self.tuned.items()}

    @property
    def health(self) -> str:
        if self.state.failure:
            return "failing"
        if not self.state.generation:
            return "unscanned"
        return "degraded" if any(score.errors for score in self.tally.scores.values()) else "ok"

    def guards(self, detectors: Iterable[str]) -> bool:
        """Whether what these detectors matched is observe-only. Of two detectors, the stricter wins."""
        return not self.observed.isdisjoint((WHOLE, *detectors))

    def require_detector(self, name: str) -> None:
        known = {*self.detectors, *self.tally.scores, *self.observed} - {WHOLE}
        if name not in known:
            hint = nearest(name[:100], known) or f" It has {', '.join(sorted(known))}."
            raise NotFound(f"{self.name} has no detector {name[:100]!r}.{hint}")

    def describe(self) -> str:
        lines = [f"{self.name} ({self.health}{', observe-only' * (WHOLE in self.observed)}): {self.tally}"]
        if self.state.failure:
            lines.append(f"  Its latest scan failed, so its findings are those of an earlier one. {self.state.failure}")
        for name, condition in self.detectors.items():
            notes = [self.tally.scores.get(name), name in self.observed and "observe-only"]
            notes.append(name in self.tuned and f"set by {self.tuned[name].set_by}")
            lines.append(f"  detector {name}: `{condition}` {'; '.join(str(note) for note in notes if note)}".rstrip())
        return "\n".join(lines)


def load(tx: Tx, automation: Automation) -> Source:
    name, scan = automation.name, automation.scan or Scan(key="")
    state, written = sources.state(tx, name), scan.detectors or EVERYTHING
    tally = sources.tally(tx, name, state.generation)
    tuned = {each.name: each for each in sources.tunings(tx, name) if each.overrides == written.get(each.name)}
    observed = sources.observed(tx, name) | ({WHOLE} if automation.observe_only else set())
    return Source(name, automation.project, state, Tally.restore(tally) if tally else Tally(), written, tuned, observed)


def named(tx: Tx, names: Iterable[str]) -> list[Source]:
    """Those of these automations that are sources today."""
    entries = filter(None, (automations.get(tx, name) for name in dict.fromkeys(names)))
    defined = (registry.definition(tx, entry.definition) for entry in entries if entry.removed_at is None)
    return [load(tx, each) for each in defined if each.scan]


def every(tx: Tx, project: str | None = None) -> list[Source]:
    defined = (registry.definition(tx, key) for key in sources.definitions(tx))
    found = [load(tx, each) for each in defined if project in (None, each.project)]
    return sorted(found, key=lambda source: source.name)


def within_reach(tx: Tx, automation: Automation, name: str) -> Source | None:
    """An automation reaches the sources of its project, and those that it follows."""
    found = named(tx, [name])
    return found[0] if found and (found[0].project == automation.project or name in automation.after) else None


def linked(tx: Tx, automation: Automation, names: Iterable[str]) -> Iterator[tuple[Source, Finding | None]]:
    """For each source/key that names a source within reach, the source and the finding."""
    known: dict[str, Source | None] = {}
    for name, _, key in (each.partition("/") for each in names):
        if name not in known:
            known[name] = within_reach(tx, automation, name)
        if source := known[name]:
            yield source, findings.get(tx, name, source.state.generation, key)


def any_observed(tx: Tx, automation: Automation, names: Iterable[str]) -> bool:
    return any(source.guards(each.detectors.split() if each else ()) for source, each in linked(tx, automation, names))


def line(finding: Finding) -> str:
    """A finding as one line of JSON, for a model or a command."""
    head = {"finding": finding.name, "change": finding.change, "detectors": finding.detectors.split()}
    return f'{json.dumps(head, ensure_ascii=False, separators=(",", ":"))[:-1]},"item":{finding.item}}}'

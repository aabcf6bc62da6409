"""Holds a scan's items against the detectors and the last scan, a slice at a time. It touches no store."""

import json
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from itertools import accumulate

from pydantic import JsonValue

from scheduler.conditions import Condition, ConditionError, JsonPath
from scheduler.config.automation import Scan
from scheduler.workspace.findings import Score, Source, Tally
from scheduler.workspace.items import BadScan
from storage.findings import Change, Finding, spaced

MAX_FINDINGS = 200_000
LONGEST_KEY = 300
SLICE_ITEMS, SLICE_CHARACTERS = 500, 1_000_000
SAMPLE_ITEMS, SAMPLE_CHARACTERS = 10_000, 2_000_000

_dump = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_dump_sorted = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode


@dataclass(frozen=True, slots=True)
class Suspect:
    """An item that a detector matched, or could not judge."""

    key: str
    matched: list[str]
    undecided: list[str]
    compared: str
    whole: str
    text: str


class Detection:
    def __init__(self, source: Source, scan: Scan, items: Iterator[JsonValue], now: float) -> None:
        self.tally = Tally(scores={name: Score() for name in source.detectors})
        self.open_keys: set[str] = set()
        self.finished = False
        self._source, self._scan, self._items, self._now = source, scan, items, now
        self._numbers: dict[str, int] = {}
        self._unmatched: deque[str] = deque(maxlen=SAMPLE_ITEMS)

    def next_slice(self) -> list[Suspect]:
        conditions = {name: Condition.parse(source, ("item",)) for name, source in self._source.detectors.items()}
        suspects, size = [], 0
        for count, item in enumerate(self._items, 1):
            self.tally.items += 1
            try:
                text = _dump(item)
                if suspect := self._judge(item, text, conditions):
                    suspects.append(suspect)
            except ConditionError as error:
                raise BadScan(f"Item {self.tally.items:,}: {error}") from None
            size += len(text)
            if count == SLICE_ITEMS or size > SLICE_CHARACTERS:
                return suspects
        self.finished = True
        return suspects

    def _judge(self, item: JsonValue, text: str, conditions: Mapping[str, Condition]) -> Suspect | None:
        key = self._key(item, text)
        matched, undecided = [], []
        for name, condition in conditions.items():
            try:
                if condition.source == "true" or condition.holds(item=item):
                    matched.append(name)
                    self.tally.scores[name].matches += 1
            except ConditionError as error:
                undecided.append(name)
                self.tally.scores[name].miss(f"Item {key!r}: {error}")
        if not matched and not undecided:
            self._unmatched.append(text)
            return None
        whole, paths = _digest(item), self._scan.compare
        compared = _digest([JsonPath.parse(path).find(item) for path in paths]) if paths else whole
        return Suspect(key, matched, undecided, compared, whole, text)

    def _key(self, item: JsonValue, text: str) -> str:
        number, path = self.tally.items, self._scan.key
        value = JsonPath.parse(path).find(item)
        parts = value if isinstance(value, list) else [value]
        if not parts or any(part is None for part in parts) or (isinstance(value, str) and not value.strip()):
            raise BadScan(
                f"Item {number:,} has no key at {path!r}: {text[:200]}. Give every item one, or correct scan.key "
                "or scan.items."
            )
        key = value if isinstance(value, str) else _dump(value)
        if len(key) > LONGEST_KEY or key != key.strip():  # it must fit an index, and survive being typed
            key = f"{key.strip()[: LONGEST_KEY - 17]}~{_digest(key)[:16]}"
        if (first := self._numbers.setdefault(key, number)) != number:
            raise BadScan(
                f"Items {first:,} and {number:,} have the same key, {key!r}. Set scan.key to what tells them apart, "
                'such as "[file, line]".'
            )
        return key

    def revise(self, suspects: Sequence[Suspect], known: Mapping[str, Finding]) -> list[Finding]:
        """The rows to write. Each has the id of the row that it replaces, or 0."""
        rows = []
        for suspect in suspects:
            earlier = known.get(suspect.key)
            was_open = earlier if earlier and earlier.change != Change.GONE else None
            # A detector that cannot judge an item has not cleared it.
            doubted = [name for name in suspect.undecided if was_open and name in was_open.detectors.split()]
            if not (detectors := [*suspect.matched, *doubted]):
                self._unmatched.append(suspect.text)
                continue
            self.open_keys.add(suspect.key)
            row = self._as_new(suspect, spaced(detectors), earlier)
            if was_open is None:
                self.tally.new += 1
            elif was_open.whole != row.whole and was_open.compared != row.compared:
                self.tally.changed += 1
                row = replace(row, change=Change.CHANGED)
            elif (was_open.whole, was_open.compared, was_open.detectors) == (row.whole, row.compared, row.detectors):
                continue
            else:  # it is kept up to date, but this is no news
                row = replace(row, change=was_open.change, revision=was_open.revision, changed_at=was_open.changed_at)
            rows.append(row)
        self.tally.open = len(self.open_keys)
        if self.tally.open > MAX_FINDINGS:
            raise BadScan(
                f"It has more than {MAX_FINDINGS:,} findings, which is the limit of one source. Narrow its detectors, "
                "or split it."
            )
        return rows

    def _as_new(self, suspect: Suspect, detectors: str, earlier: Finding | None) -> Finding:
        return Finding(
            id=earlier.id if earlier else 0,
            source=self._source.name,
            key=suspect.key,
            change=Change.NEW,
            revision=self._source.state.generation + 1,
            detectors=detectors,
            compared=suspect.compared,
            whole=suspect.whole,
            first_seen=earlier.first_seen if earlier else self._now,
            changed_at=self._now,
            item=suspect.text,
        )

    def sample(self) -> str:
        """The last of the items that are not findings."""
        sizes = accumulate(len(text) for text in reversed(self._unmatched))
        fitting = sum(size <= SAMPLE_CHARACTERS for size in sizes)
        return "\n".join(list(self._unmatched)[len(self._unmatched) - fitting :])


def _digest(value: JsonValue) -> str:
    return blake2b(_dump_sorted(value).encode(), digest_size=12).hexdigest()

"""Findings. Readers see the published generation, whatever a scan has written ahead of it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from enum import StrEnum
from heapq import merge
from itertools import islice
from operator import attrgetter

from storage.database import Tx, Value, marks
from storage.dialect import ONLY_POSTGRES


class Change(StrEnum):
    NEW = "new"
    CHANGED = "changed"
    GONE = "gone"


@dataclass(frozen=True, slots=True)
class Finding:
    id: int
    source: str
    key: str
    change: str
    revision: int
    detectors: str
    compared: str
    whole: str
    first_seen: float
    changed_at: float
    item: str

    @property
    def name(self) -> str:
        return f"{self.source}/{self.key}"


ROWS_A_STATEMENT = 50
MAX_SOUGHT = 100
NAMES = [field.name for field in fields(Finding)]
SELECT = f"SELECT {', '.join(NAMES)} FROM findings f"
PUBLISHED = "born + 0 <= ? AND (died IS NULL OR died + 0 > ?)"  # expressions, so that no index is chosen for these
_WITHOUT_ITEMS = f"SELECT {', '.join(NAMES[:-1])}, '' FROM findings"
_values = attrgetter(*NAMES[1:])


def spaced(names: Iterable[str]) -> str:
    """Detectors' names as they are stored."""
    return f" {' '.join(sorted(names))} "


def matched_by(detectors: Sequence[str]) -> str:
    """SQL that takes the `spaced` name of each detector. LIKE would ignore case in one database and not the other."""
    return "(" + " OR ".join(["replace(detectors, ?, '') <> detectors"] * len(detectors)) + ")"


def _padded(values: Sequence[Value]) -> list[Value]:
    """For `IN (...)`. Each length is a statement of its own, which the connection would keep."""
    return [*values, *[values[0]] * (-len(values) % ROWS_A_STATEMENT)]


def get(tx: Tx, source: str, generation: int, key: str) -> Finding | None:
    row = tx.one(f"{SELECT} WHERE source = ? AND key = ? AND {PUBLISHED}", source, key, generation, generation)
    return Finding(*row) if row else None


def outlines(tx: Tx, source: str, generation: int, keys: Sequence[str]) -> dict[str, Finding]:
    """Those with these keys, open or gone, without their items."""
    wanted = _padded(keys)
    sql = f"{_WITHOUT_ITEMS} WHERE source = ? AND key IN ({marks(wanted)}) AND {PUBLISHED}"
    return {row[2]: Finding(*row) for row in tx.all(sql, source, *wanted, generation, generation)}


def page(
    tx: Tx, source: str, generation: int, after: int, limit: int, change: str | None = None, detector: str | None = None
) -> list[Finding]:
    """The open ones; or those that the latest scan found new or changed; or those that are gone."""

    def first(condition: str, *values: Value) -> list[Finding]:
        sql = f"{SELECT} WHERE source = ? AND {condition} AND id > ? AND {PUBLISHED} ORDER BY id LIMIT ?"
        return [Finding(*row) for row in tx.all(sql, source, *values, after, generation, generation, limit)]

    narrowed, names = (f"AND {matched_by([detector])}", [spaced([detector])]) if detector else ("", [])
    if change in (Change.NEW, Change.CHANGED):
        return first(f"born = ? AND change = ? AND revision = born {narrowed}", generation, change, *names)
    gone = change == Change.GONE
    # A rare detector's findings lie far apart, so they are sought by the combinations of detectors that they have.
    if detector and len(kinds := list(islice(_combinations(tx, source, gone), MAX_SOUGHT))) < MAX_SOUGHT:
        found = (first("gone = ? AND detectors = ?", gone, kind) for kind in kinds if names[0] in kind)
        return list(islice(merge(*found, key=attrgetter("id")), limit))
    return first(f"gone = ? {narrowed}", gone, *names)


def _combinations(tx: Tx, source: str, gone: bool) -> Iterator[str]:
    """One seek each, where DISTINCT would read every finding."""
    sql = "SELECT detectors FROM findings WHERE source = ? AND gone = ? AND detectors > ? ORDER BY detectors LIMIT 1"
    names = ""
    while names := tx.value(sql, source, gone, names):
        yield names


def open_keys(tx: Tx, source: str, generation: int, after: int, limit: int) -> list[tuple[int, str]]:
    sql = f"SELECT id, key FROM findings WHERE source = ? AND gone = 0 AND id > ? AND {PUBLISHED} ORDER BY id LIMIT ?"
    return tx.all(sql, source, after, generation, generation, limit)


def write_ahead(tx: Tx, generation: int, found: Sequence[Finding]) -> None:
    """Each takes the place of the row whose id it has, if any. Few statements: each waits for the GIL."""
    _retire(tx, generation, [each.id for each in found if each.id])
    row = f"({generation:d}, 0, {marks(NAMES[1:])})"
    for start in range(0, len(found), ROWS_A_STATEMENT):
        some = found[start : start + ROWS_A_STATEMENT]
        tx.run(
            f"""INSERT INTO findings (born, gone, {", ".join(NAMES[1:])}) VALUES {", ".join([row] * len(some))}
            ON CONFLICT DO NOTHING""",
            *(value for each in some for value in _values(each)),
        )


def write_gone_ahead(tx: Tx, generation: int, ids: Sequence[int]) -> None:
    _retire(tx, generation, ids)
    wanted = _padded(ids)
    kept = "source, key, detectors, compared, whole, first_seen, item"
    tx.run(
        f"""INSERT INTO findings (born, revision, gone, change, changed_at, {kept})
        SELECT died, died, 1, 'gone', ?, {kept} FROM findings WHERE id IN ({marks(wanted)}) ORDER BY id
        ON CONFLICT DO NOTHING""",
        *(tx.now, *wanted),
    )


def _retire(tx: Tx, generation: int, ids: Sequence[int]) -> None:
    if ids:
        wanted = _padded(ids)
        tx.run(f"UPDATE findings SET died = ? WHERE id IN ({marks(wanted)})", generation, *wanted)


def survey(tx: Tx) -> None:
    """A read. PostgreSQL takes a source that it has not counted for empty, and then reads all of it for each row."""
    tx.run(f"{ONLY_POSTGRES}ANALYZE (SKIP_LOCKED) findings (id, source, key, born, died, gone, detectors), handled")


def undo_ahead(tx: Tx, source: str, generation: int, limit: int) -> bool:
    """Take back some of what an unfinished scan wrote. Says whether there may be more."""
    some = "id IN (SELECT id FROM findings WHERE source = ? AND {} > ? LIMIT ?)"
    removed = tx.run(f"DELETE FROM findings WHERE {some.format('born')}", source, generation, limit)
    revived = tx.run(f"UPDATE findings SET died = NULL WHERE {some.format('died')}", source, generation, limit)
    return limit in (removed, revived)


def sweep(tx: Tx, source: str, generation: int, gone_before: float, limit: int) -> bool:
    """Delete some rows that were replaced or are long gone, and their marks. Says whether there may be more."""
    dead = tx.all("SELECT id, key FROM findings WHERE source = ? AND died <= ? LIMIT ?", source, generation, limit)
    oldest = "SELECT id, key, changed_at FROM findings WHERE source = ? AND gone = 1 ORDER BY id LIMIT ?"
    rows = dead or tx.all(f"SELECT id, key FROM ({oldest}) AS oldest WHERE changed_at < ?", source, limit, gone_before)
    if rows:
        ids, keys = map(_padded, zip(*rows, strict=True))
        tx.run(f"DELETE FROM findings WHERE id IN ({marks(ids)})", *ids)
        tx.run(
            f"""DELETE FROM handled WHERE source = ? AND key IN ({marks(keys)}) AND NOT EXISTS (
                SELECT 1 FROM findings f
                WHERE f.source = handled.source AND f.key = handled.key AND f.revision = handled.revision
            )""",
            *(source, *keys),
        )
    return bool(rows)

"""Registered automations: which definition is in force, and what has happened to each."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields

from storage.database import Tx, Value, containing, marks

TIMETABLE = "timetable"  # signalled when a due time changes
SET_ASIDE = "set aside"  # in place of the timetable of a schedule that met a fault


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    definition: str
    exposed: int
    paused_in_file: int
    paused_by: str | None
    removed_at: float | None
    timetable: str | None
    next_due: float | None
    queued: int
    failures: int
    offline_since: float | None
    offline_until: float | None
    last_run: int | None

    @property
    def paused(self) -> bool:
        return bool(self.paused_in_file or self.paused_by)

    @property
    def active(self) -> bool:
        """Whether its automatic triggers fire."""
        return not self.paused and self.removed_at is None


SELECT = f"SELECT {', '.join(field.name for field in fields(Entry))} FROM automations"


def get(tx: Tx, name: str) -> Entry | None:
    row = tx.one(f"{SELECT} WHERE name = ?", name)
    return Entry(*row) if row else None


def require(tx: Tx, name: str) -> Entry:
    """An automation that a stored row names. Those are never deleted."""
    return Entry(*tx.all(f"{SELECT} WHERE name = ?", name)[0])


def every(tx: Tx) -> list[Entry]:
    return [Entry(*row) for row in tx.all(f"{SELECT} WHERE removed_at IS NULL ORDER BY name")]


def page(
    tx: Tx, *, exposed_only: bool, among: Collection[str] | None, words: Sequence[str], after: str, limit: int
) -> list[Entry]:
    conditions = ["removed_at IS NULL", "name > ?", *["search LIKE ? ESCAPE '!'"] * len(words)]
    parameters: list[Value] = [after, *map(containing, words)]
    if exposed_only:
        conditions.append("exposed = 1")
    if among is not None:
        names = ["", *among]
        conditions.append(f"name IN ({marks(names)})")
        parameters += names
    rows = tx.all(f"{SELECT} WHERE {' AND '.join(conditions)} ORDER BY name LIMIT ?", *parameters, limit)
    return [Entry(*row) for row in rows]


def put(
    tx: Tx, name: str, definition: str, *, exposed: bool, scans: bool, search: str, paused: bool, after: Sequence[str]
) -> None:
    tx.run(
        """INSERT INTO automations (name, definition, exposed, scans, search, paused_in_file) VALUES (?, ?, ?, ?, ?, ?)
        ON CONFLICT (name) DO UPDATE SET definition = excluded.definition, exposed = excluded.exposed,
            scans = excluded.scans, search = excluded.search, paused_in_file = excluded.paused_in_file,
            removed_at = NULL, grace_until = NULL""",
        *(name, definition, exposed, scans, search.casefold(), paused),
    )
    tx.run("DELETE FROM chains WHERE follower = ?", name)
    tx.many("INSERT INTO chains (source, follower) VALUES (?, ?)", [(source, name) for source in set(after)])
    tx.signal(TIMETABLE)


def remove(tx: Tx, name: str, grace: float) -> None:
    """It keeps its due time, which does not fire, until the grace is over: it may be back in a moment."""
    sql = "UPDATE automations SET removed_at = ?, grace_until = ?, exposed = 0 WHERE name = ?"
    tx.run(sql, tx.now, tx.now + grace, name)


def end_graces(tx: Tx) -> None:
    sql = "UPDATE automations SET grace_until = NULL, timetable = NULL, next_due = NULL WHERE grace_until <= ?"
    tx.run(sql, tx.now)


def followers(tx: Tx, source: str) -> list[Entry]:
    rows = tx.all(f"{SELECT} WHERE name IN (SELECT follower FROM chains WHERE source = ?) ORDER BY name", source)
    return [Entry(*row) for row in rows]


def set_paused_by(tx: Tx, name: str, by: str | None) -> None:
    tx.run("UPDATE automations SET paused_by = ?, failures = 0 WHERE name = ?", by, name)


def set_failures(tx: Tx, name: str, failures: int) -> None:
    tx.run("UPDATE automations SET failures = ? WHERE name = ?", failures, name)


def set_offline(tx: Tx, name: str, since: float | None, until: float | None) -> None:
    tx.run("UPDATE automations SET offline_since = ?, offline_until = ? WHERE name = ?", since, until, name)


def clear_offline_after(tx: Tx, instant: float) -> None:
    tx.run("UPDATE automations SET offline_since = NULL, offline_until = NULL WHERE offline_until > ?", instant)


def plan(tx: Tx, name: str, timetable: str | None, next_due: float | None) -> None:
    sql = "UPDATE automations SET timetable = ?, next_due = ?, planned_at = ? WHERE name = ?"
    tx.run(sql, timetable, next_due, tx.now, name)
    tx.signal(TIMETABLE)


def due(tx: Tx, by: float, limit: int) -> list[Entry]:
    sql = f"{SELECT} WHERE next_due <= ? AND removed_at IS NULL ORDER BY next_due LIMIT ?"
    return [Entry(*row) for row in tx.all(sql, by, limit)]


def next_due(tx: Tx) -> float | None:
    sql = "SELECT next_due FROM automations WHERE next_due IS NOT NULL AND removed_at IS NULL ORDER BY next_due LIMIT 1"
    instant: float | None = tx.value(sql)
    return instant


def planned_after(tx: Tx, instant: float) -> list[Entry]:
    return [Entry(*row) for row in tx.all(f"{SELECT} WHERE planned_at > ? AND next_due IS NOT NULL", instant)]


def totals(tx: Tx) -> tuple[int, int, int]:
    """How many are registered, how many of those have a due time, and their queued runs."""
    count, due, queued = tx.all(
        "SELECT COUNT(*), COUNT(next_due), SUM(queued) FROM automations WHERE removed_at IS NULL"
    )[0]
    return count, due, int(queued or 0)


def troubled(tx: Tx) -> list[Entry]:
    """Those that the breaker paused, whose schedule is set aside, or whose runs wait."""
    sql = f"{SELECT} WHERE removed_at IS NULL AND (paused_by = 'breaker' OR timetable = ? OR queued > 0)"
    return [Entry(*row) for row in tx.all(sql, SET_ASIDE)]

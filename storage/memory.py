"""A project's memory, how much of it a dream has seen, and the versions of its brief."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import StrEnum

from storage import definitions, words
from storage.database import Tx, Value

ANY_MEMORY = "memory"  # signalled when any entry is added, forgotten or restored
BRIEFS_KEPT = 200


class Kind(StrEnum):
    DIRECTIVE = "directive"
    OVERVIEW = "overview"
    GLOSSARY = "glossary"
    DECISION = "decision"
    NOTE = "note"


@dataclass(frozen=True, slots=True)
class Memory:
    id: int
    project: str
    kind: str
    author: str
    run: int | None
    created_at: float
    forgotten_at: float | None
    forgotten_by: str | None
    forgotten_in: int | None
    text: str


COLUMNS = ", ".join(field.name for field in fields(Memory))
SELECT = f"SELECT {COLUMNS} FROM memories"


def _digest(text: str) -> str:
    return definitions.digest(" ".join(text.split()))


def insert(tx: Tx, project: str, kind: str, text: str, author: str, run_id: int | None) -> Memory:
    tx.signal(ANY_MEMORY)
    rows = tx.all(
        f"""INSERT INTO memories (project, kind, author, run, created_at, digest, words, text)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?) RETURNING {COLUMNS}""",
        *(project, kind, author, run_id, tx.now, _digest(text), f" {' '.join(words.of(text))} ", text),
    )
    return Memory(*rows[0])


def forget(tx: Tx, entry: Memory, by: str, run_id: int | None) -> Memory:
    return _mark(tx, entry, 1, tx.now, by, run_id)


def restore(tx: Tx, entry: Memory) -> Memory:
    return _mark(tx, entry, 0, None, None, None)


def _mark(tx: Tx, entry: Memory, *values: Value) -> Memory:
    tx.signal(ANY_MEMORY)
    columns = "forgotten = ?, forgotten_at = ?, forgotten_by = ?, forgotten_in = ?"
    return Memory(*tx.all(f"UPDATE memories SET {columns} WHERE id = ? RETURNING {COLUMNS}", *values, entry.id)[0])


def get(tx: Tx, number: int) -> Memory | None:
    row = tx.one(f"{SELECT} WHERE id = ?", number)
    return Memory(*row) if row else None


def saying(tx: Tx, project: str, kind: str, text: str) -> Memory | None:
    row = tx.one(
        f"{SELECT} WHERE project = ? AND kind = ? AND digest = ? AND forgotten = 0", project, kind, _digest(text)
    )
    return Memory(*row) if row else None


def forgotten_in(tx: Tx, run_id: int) -> list[Memory]:
    return [Memory(*row) for row in tx.all(f"{SELECT} WHERE forgotten_in = ? ORDER BY id", run_id)]


def directives(tx: Tx, project: str) -> list[Memory]:
    sql = f"{SELECT} WHERE project = ? AND forgotten = 0 AND kind = 'directive' ORDER BY id"
    return [Memory(*row) for row in tx.all(sql, project)]


def count(tx: Tx, project: str) -> int:
    number: int = tx.value("SELECT COUNT(*) FROM memories WHERE project = ? AND forgotten = 0", project)
    return number


def page(
    tx: Tx,
    project: str,
    limit: int,
    *,
    kind: str | None = None,
    wanted: Sequence[str] = (),
    forgotten: bool = False,
    before: int | None = None,
) -> list[Memory]:
    """The newest first, of those that have every wanted word."""
    filters: dict[str, Value] = {"project = ?": project, "forgotten = ?": forgotten, "kind = ?": kind, "id < ?": before}
    conditions = [condition for condition, value in filters.items() if value is not None]
    rows = tx.all(
        f"{SELECT} WHERE {' AND '.join(conditions + ['words LIKE ?'] * len(wanted))} ORDER BY id DESC LIMIT ?",
        *(value for value in filters.values() if value is not None),
        *(f"% {word} %" for word in wanted),
        limit,
    )
    return [Memory(*row) for row in rows]


def note_change(tx: Tx, project: str) -> None:
    sql = "INSERT INTO dreams (project, changes) VALUES (?, 1) ON CONFLICT (project)"
    tx.run(f"{sql} DO UPDATE SET changes = dreams.changes + 1", project)


def has_undreamt_changes(tx: Tx, project: str, observing: bool) -> bool:
    own = "AND changes > dreamt_observing" if observing else ""
    return tx.one(f"SELECT 1 FROM dreams WHERE project = ? AND changes > dreamt {own}", project) is not None


def begin_dream(tx: Tx, project: str) -> None:
    tx.run("UPDATE dreams SET dreaming = changes WHERE project = ?", project)


def end_dream(tx: Tx, project: str, observing: bool) -> None:
    tx.run(f"UPDATE dreams SET {'dreamt_observing' if observing else 'dreamt'} = dreaming WHERE project = ?", project)


def brief(tx: Tx, project: str, version: int | None = None) -> tuple[int, float, str] | None:
    """The version, time and body of that brief, or of the latest."""
    which, parameters = ("", []) if version is None else ("AND version = ?", [version])
    sql = f"SELECT version, at, body FROM briefs WHERE project = ? {which} ORDER BY version DESC LIMIT 1"
    return tx.one(sql, project, *parameters)


def brief_versions(tx: Tx, project: str) -> list[tuple[int, float]]:
    return tx.all("SELECT version, at FROM briefs WHERE project = ? ORDER BY version DESC", project)


def add_brief(tx: Tx, project: str, version: int, body: str) -> None:
    tx.run("INSERT INTO briefs (project, version, at, body) VALUES (?, ?, ?, ?)", project, version, tx.now, body)
    tx.run("DELETE FROM briefs WHERE project = ? AND version <= ?", project, version - BRIEFS_KEPT)

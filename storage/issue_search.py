"""Listing issues. Every filter has an index in the order of the list, and the walk takes the most selective one."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from storage.database import Tx, Value, marks
from storage.issues import COLUMNS, Issue

NEWEST = 2**31 - 1


@dataclass(frozen=True, slots=True)
class Filter:
    """What is None or empty does not narrow the list."""

    statuses: Sequence[str] = ()
    project: str | None = None
    automations: Collection[str] | None = None
    kind: str | None = None
    exposed_only: bool = False
    words: Sequence[str] = ()
    since: float | None = None  # opened then or later


@dataclass(frozen=True, slots=True)
class _Term:
    column: str
    among: str  # SQL, for IN (...)
    values: Sequence[Value]

    @property
    def index(self) -> tuple[str, str]:
        """The table that has this term's index, and its column of issue numbers."""
        return ("issue_words", "issue") if self.column == "word" else ("issues", "number")

    @property
    def walked(self) -> str:
        return f"{self.column} IN ({self.among})"

    @property
    def checked(self) -> str:
        if self.column == "word":
            return "EXISTS (SELECT 1 FROM issue_words other WHERE other.word = ? AND other.issue = number)"
        return f"{self.column} || '' IN ({self.among})"  # an expression, so that its index is left alone


def page(tx: Tx, wanted: Filter, before: int | None, limit: int) -> list[Issue]:
    """Issues, the newest first."""
    lowest = 0
    if wanted.since is not None:
        lowest = tx.value("SELECT number FROM issues WHERE created_at >= ? ORDER BY created_at LIMIT 1", wanted.since)
        if lowest is None:
            return []
    highest = min(before - 1, NEWEST) if before else NEWEST
    terms = _terms(wanted)
    if len(terms) > 1:
        terms.sort(key=lambda term: _reach(tx, term, highest, limit))

    table, number = terms[0].index if terms else ("issues", "number")
    conditions = [term.checked if place else term.walked for place, term in enumerate(terms)]
    if table != "issues":
        table = f"{table} CROSS JOIN issues"
        conditions.append("number = issue")
    conditions.append(f"{number} BETWEEN ? AND ?")
    rows = tx.all(
        f"SELECT {COLUMNS} FROM {table} WHERE {' AND '.join(conditions)} ORDER BY {number} DESC LIMIT ?",
        *(value for term in terms for value in term.values),
        *(lowest, highest, limit),
    )
    return [Issue(*row) for row in rows]


def _terms(wanted: Filter) -> list[_Term]:
    choices: dict[str, Sequence[str]] = {
        "status": wanted.statuses,
        "project": [wanted.project] if wanted.project else [],
        "kind": [wanted.kind] if wanted.kind else [],
        "automation": [] if wanted.automations is None else [*wanted.automations] or [""],
    }
    terms = [_Term(column, marks(values), values) for column, values in choices.items() if values]
    if wanted.exposed_only:
        terms.append(_Term("automation", "SELECT name FROM automations WHERE exposed = 1", ()))
    return terms + [_Term("word", "?", [word]) for word in wanted.words]


def _reach(tx: Tx, term: _Term, highest: int, limit: int) -> int:
    """The issue at which this term alone would fill a page. The further back, the rarer the term."""
    table, number = term.index
    sql = f"SELECT {number} FROM {table} WHERE {term.walked} AND {number} <= ? ORDER BY {number} DESC LIMIT 1 OFFSET ?"
    return tx.value(sql, *term.values, highest, limit) or 0

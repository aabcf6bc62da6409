"""Listing issues. Every filter has an index in the order of the list, and the walk takes the most selective one."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from storage.database import Tx, Value, marks
from storage.issues import SELECT, Issue

NEWEST = 2**31 - 1


@dataclass(frozen=True, slots=True)
class Filter:
    """What is None or empty does not narrow the list."""

    statuses: Sequence[str] = ()
    project: str | None = None
    automation: str | None = None  # one that the caller may see
    kind: str | None = None
    exposed_only: bool = False
    among: Collection[str] | None = None  # the exposed automations that a key is narrowed to
    words: Sequence[str] = ()
    since: float | None = None  # opened then or later


@dataclass(frozen=True, slots=True)
class _Term:
    table: str  # the one that has its index
    number: str  # that table's column of issue numbers
    walked: str  # its condition on that table
    checked: str  # the same for one issue, whose number goes at {}
    values: Sequence[Value]


def page(tx: Tx, wanted: Filter, before: int | None, limit: int) -> list[Issue]:
    """Issues, the newest first."""
    lowest = 0
    if wanted.since is not None:
        lowest = tx.value("SELECT number FROM issues WHERE created_at >= ? ORDER BY created_at LIMIT 1", wanted.since)
        if lowest is None:
            return []
    highest = min(before - 1, NEWEST) if before else NEWEST
    terms = _terms(wanted) or [_Term("issues", "number", "1 = 1", "", ())]
    if len(terms) > 1:
        terms.sort(key=lambda term: _reach(tx, term, highest, limit))

    lead, *others = terms
    conditions = " AND ".join([lead.walked, *(term.checked.format(f"walk.{lead.number}") for term in others)])
    numbers = f"""SELECT DISTINCT {lead.number} FROM {lead.table} walk
        WHERE {conditions} AND {lead.number} BETWEEN ? AND ? ORDER BY {lead.number} DESC LIMIT ?"""
    rows = tx.all(
        f"{SELECT} WHERE number IN ({numbers}) ORDER BY number DESC",
        *(value for term in terms for value in term.values),
        *(lowest, highest, limit),
    )
    return [Issue(*row) for row in rows]


def _terms(wanted: Filter) -> list[_Term]:
    among = [] if wanted.among is None else ["", *wanted.among]
    choices: dict[str, Sequence[str]] = {
        "status": wanted.statuses,
        "project": [wanted.project] if wanted.project else [],
        "kind": [wanted.kind] if wanted.kind else [],
        "automation": [wanted.automation] if wanted.automation else among,
    }
    terms = [_column(column, marks(values), values) for column, values in choices.items() if values]
    if wanted.exposed_only and not wanted.automation:
        terms.append(_column("automation", "SELECT name FROM automations WHERE exposed = 1", ()))
    return terms + [_word(word, wanted.exposed_only, among) for word in wanted.words]


def _column(column: str, among: str, values: Sequence[Value]) -> _Term:
    checked = f"(SELECT {column} FROM issues other WHERE other.number = {{}}) IN ({among})"
    return _Term("issues", "number", f"{column} IN ({among})", checked, values)


def _word(word: str, exposed_only: bool, among: Sequence[str]) -> _Term:
    """A word that only a hidden automation wrote does not match, or searching would spell out what it said."""
    found, values = "word = ?", [word]
    if exposed_only:
        narrowed = f"AND name IN ({marks(among)})" if among else ""
        found += (
            f" AND (guest = '' OR EXISTS (SELECT 1 FROM automations WHERE name = guest AND exposed = 1 {narrowed}))"
        )
        values += among
    checked = f"EXISTS (SELECT 1 FROM issue_words other WHERE other.issue = {{}} AND {found})"
    return _Term("issue_words", "issue", found, checked, values)


def _reach(tx: Tx, term: _Term, highest: int, limit: int) -> int:
    """The issue at which this term alone would fill a page. The further back, the rarer the term."""
    sql = f"SELECT {term.number} FROM {term.table} WHERE {term.walked} AND {term.number} <= ?"
    return tx.value(f"{sql} ORDER BY {term.number} DESC LIMIT 1 OFFSET ?", *term.values, highest, limit) or 0

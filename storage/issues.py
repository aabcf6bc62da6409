"""Issues, with their comments and evidence."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, fields
from enum import StrEnum
from itertools import groupby

from storage import words
from storage.database import Tx, Value, marks

ANY_ISSUE = "issues"  # signalled when any issue changes


class Status(StrEnum):
    TODO = "todo"
    IN_PROGRESS = "in_progress"
    IN_REVIEW = "in_review"
    BLOCKED = "blocked"
    DONE = "done"
    CANCELLED = "cancelled"


class Kind(StrEnum):
    """From the lightest to the weightiest."""

    TASK = "task"
    INQUIRY = "inquiry"
    CASE = "case"


class Voice(StrEnum):
    PERSON = "person"
    ASSISTANT = "assistant"
    AGENT = "agent"
    WATCHBILL = "watchbill"


class Evidence(StrEnum):
    FINDING = "finding"
    HYPOTHESIS = "hypothesis"


OPEN = (Status.TODO, Status.IN_PROGRESS, Status.IN_REVIEW, Status.BLOCKED)


@dataclass(frozen=True, slots=True)
class Issue:
    number: int
    project: str
    automation: str
    definition: str
    kind: str
    key: str | None
    title: str
    status: str
    reviewer: str | None
    observe_only: int
    dismissed: int
    repeats: int
    duplicate_of: int | None
    comments: int
    created_at: float
    updated_at: float


@dataclass(frozen=True, slots=True)
class Author:
    name: str
    voice: str
    automation: str | None = None  # whose run is speaking
    run: int | None = None  # that run; or the one that a follow-up started


@dataclass(frozen=True, slots=True)
class Comment:
    position: int
    at: float
    text: str
    author: Author


COLUMNS = ", ".join(field.name for field in fields(Issue))
SELECT = f"SELECT {COLUMNS} FROM issues"
_KEYED = "key IS NOT NULL AND status NOT IN ('done', 'cancelled')"  # as in the index, or it would not be used


def insert(tx: Tx, **columns: Value) -> Issue:
    values = [tx.now, tx.now, *columns.values()]
    sql = f"INSERT INTO issues (created_at, updated_at, {', '.join(columns)}) VALUES ({marks(values)})"
    issue = Issue(*tx.all(f"{sql} RETURNING {COLUMNS}", *values)[0])
    _count(tx, issue, 1)
    words.add(tx, issue.number, f"{issue.title} {issue.automation} {issue.key or ''}")
    tx.signal(ANY_ISSUE)
    return issue


def update(tx: Tx, number: int, **columns: Value) -> Issue:
    """Change anything but the status, which is for `move`."""
    sql = f"UPDATE issues SET {' = ?, '.join(columns)} = ?, updated_at = ? WHERE number = ? RETURNING {COLUMNS}"
    tx.signal(ANY_ISSUE)
    return Issue(*tx.all(sql, *columns.values(), tx.now, number)[0])


def move(tx: Tx, issue: Issue, status: Status, **columns: Value) -> Issue:
    """What explained the old status goes with it."""
    moved = update(tx, issue.number, status=status, **{"dismissed": 0, "failure": None, "duplicate_of": None} | columns)
    _count(tx, issue, -1)
    _count(tx, moved, 1)
    return moved


def _count(tx: Tx, issue: Issue, change: int) -> None:
    tx.run(
        """INSERT INTO issue_counts (status, automation, project, issues) VALUES (?, ?, ?, ?)
        ON CONFLICT (status, automation, project) DO UPDATE SET issues = issue_counts.issues + excluded.issues""",
        *(issue.status, issue.automation, issue.project, change),
    )


def _first(tx: Tx, condition: str, *parameters: Value) -> Issue | None:
    row = tx.one(f"{SELECT} WHERE {condition} LIMIT 1", *parameters)
    return Issue(*row) if row else None


def get(tx: Tx, number: int) -> Issue | None:
    return _first(tx, "number = ?", number)


def require(tx: Tx, number: int) -> Issue:
    """An issue that a stored row names. Those are never deleted."""
    return Issue(*tx.all(f"{SELECT} WHERE number = ?", number)[0])


def open_with_key(tx: Tx, project: str, key: str) -> Issue | None:
    return _first(tx, f"project = ? AND key = ? AND {_KEYED}", project, key)


def dismissed_with_key(tx: Tx, project: str, key: str) -> Issue | None:
    return _first(tx, "project = ? AND key = ? AND dismissed = 1", project, key)


def blocked_by(tx: Tx, failure: str) -> Issue | None:
    return _first(tx, "failure = ?", failure)


def open_of_kinds(tx: Tx, project: str, kinds: Collection[str], limit: int) -> list[Issue]:
    """The open issues that agents raised, the newest first."""
    wanted = ["", *kinds]
    # The order is by an expression, so that the walk is over the open keyed issues and not over the whole project.
    sql = f"{SELECT} WHERE project = ? AND key >= '' AND {_KEYED} AND kind || '' IN ({marks(wanted)})"
    return [Issue(*row) for row in tx.all(f"{sql} ORDER BY number + 0 DESC LIMIT ?", project, *wanted, limit)]


def is_observed(tx: Tx, number: int) -> bool:
    return bool(tx.value("SELECT observe_only FROM issues WHERE number = ?", number))


def unreviewed(tx: Tx) -> dict[str, int]:
    """How many issues wait in review, by automation."""
    sql = "SELECT automation, SUM(issues) FROM issue_counts WHERE status = 'in_review' AND issues > 0"
    return {name: int(count) for name, count in tx.all(f"{sql} GROUP BY automation")}


def counts(tx: Tx, project: str | None = None) -> dict[str, int]:
    """How many issues have each status."""
    where, parameters = ("WHERE project = ?", [project]) if project else ("", [])
    rows = tx.all(f"SELECT status, SUM(issues) FROM issue_counts {where} GROUP BY status", *parameters)
    return {status.value: 0 for status in Status} | {status: int(count) for status, count in rows}


def add_comment(tx: Tx, number: int, author: Author, text: str) -> None:
    sql = "UPDATE issues SET comments = comments + 1, updated_at = ? WHERE number = ? RETURNING comments, automation"
    [(position, assignee)] = tx.all(sql, tx.now, number)
    tx.run(
        "INSERT INTO comments (issue, position, author, voice, automation, run, at, text) VALUES (?,?,?,?,?,?,?,?)",
        *(number, position, author.name, author.voice, author.automation, author.run, tx.now, text),
    )
    words.add(tx, number, text, "" if author.automation == assignee else author.automation or "")
    tx.signal(ANY_ISSUE)


def comments(tx: Tx, number: int, first: int, last: int, length: int = 2**30) -> list[Comment]:
    """The comments between two positions, each cut to `length`."""
    rows = tx.all(
        f"""SELECT position, at, substr(text, 1, {length:d}), author, voice, automation, run FROM comments
        WHERE issue = ? AND position BETWEEN ? AND ? ORDER BY position""",
        *(number, first, last),
    )
    return [Comment(position, at, text, Author(*author)) for position, at, text, *author in rows]


def has_comment(tx: Tx, number: int, text: str) -> bool:
    return tx.one("SELECT 1 FROM comments WHERE issue = ? AND text = ? LIMIT 1", number, text) is not None


def latest_comments(tx: Tx, numbers: Sequence[int], length: int) -> dict[int, Comment]:
    """The start of each issue's latest comment."""
    wanted = [0, *numbers]
    rows = tx.all(
        f"""SELECT number, position, at, substr(text, 1, {length:d}), author, voice, c.automation, run
        FROM issues CROSS JOIN comments c
        WHERE number IN ({marks(wanted)}) AND issue = number AND position = issues.comments""",
        *wanted,
    )
    return {number: Comment(position, at, text, Author(*author)) for number, position, at, text, *author in rows}


def is_follow_up(tx: Tx, run_id: int) -> bool:
    """Whether a comment started this run."""
    return tx.one("SELECT 1 FROM comments WHERE run = ? AND automation IS NULL", run_id) is not None


def add_evidence(tx: Tx, number: int, sort: Evidence, texts: Iterable[str]) -> list[str]:
    """Returns the texts that the issue did not have."""
    known = dict.fromkeys(evidence(tx, number, sort))
    new = [text for text in dict.fromkeys(texts) if text not in known]
    rows = [(number, sort, text, position) for position, text in enumerate(new, len(known))]
    tx.many("INSERT INTO evidence (issue, sort, text, position) VALUES (?, ?, ?, ?)", rows)
    for source, own in groupby(sorted(new), lambda text: text.partition("/")[0] if sort is Evidence.FINDING else ""):
        words.add(tx, number, " ".join(own), source)
    if new:
        tx.run("UPDATE issues SET updated_at = ? WHERE number = ?", tx.now, number)
        tx.signal(ANY_ISSUE)
    return new


def evidence(tx: Tx, number: int, sort: Evidence) -> list[str]:
    rows = tx.all("SELECT text FROM evidence WHERE issue = ? AND sort = ? ORDER BY position", number, sort)
    return [text for (text,) in rows]

"""An issue as text for a model: what it is about, and what has been said."""

from datetime import UTC, datetime

from scheduler.workspace.board import cut
from storage import issues, runs
from storage.database import Tx
from storage.issues import Comment, Evidence, Issue
from storage.runs import TextName

MAX_THREAD = 100_000
MAX_ORIGIN = 10_000
MAX_COMMENTS = 50
MAX_EVIDENCE = 100


def headline(issue: Issue) -> str:
    key = f", key {issue.key}" if issue.key else ""
    return f"Issue {issue.number} ({issue.kind}, {issue.status}, {issue.automation}{key}): {issue.title}"


def thread(tx: Tx, issue: Issue) -> str:
    """Of a long thread, the first comment is kept, which is the report, and as many of the latest as fit."""
    parts = [headline(issue)]
    for title, sort in (("Findings", Evidence.FINDING), ("Hypotheses", Evidence.HYPOTHESIS)):
        if found := issues.evidence(tx, issue.number, sort):
            shown = found[-MAX_EVIDENCE:]
            parts.append("\n- ".join([f"{title} (the latest {len(shown)} of {len(found)}):", *shown]))
    parts += [_said(comment) for comment in issues.comments(tx, issue.number, 1, 1)]

    room, latest = MAX_THREAD, list[str]()
    for comment in reversed(issues.comments(tx, issue.number, max(2, issue.comments - MAX_COMMENTS), issue.comments)):
        room -= len(comment.text)
        if room < 0 and latest:
            break
        latest.append(_said(comment))
    if (omitted := issue.comments - 1 - len(latest)) > 0:
        parts.append(f"({omitted} comments are left out here.)")
    return "\n\n".join([*parts, *reversed(latest)])


def for_follow_up(tx: Tx, number: int) -> str:
    """The thread, after what the issue's first run was given."""
    issue = issues.require(tx, number)
    first = next((run for run in runs.of_issue(tx, number) if not issues.is_follow_up(tx, run.id)), None)
    names: tuple[TextName, ...] = ("context", "input")
    given = [runs.text(tx, first.id, name, 0, MAX_ORIGIN + 1) for name in names] if first else []
    origin = [f"The first run was given:\n{cut(text, MAX_ORIGIN)}" for text in given if text]
    return "\n\n".join([*origin, thread(tx, issue)])


def _said(comment: Comment) -> str:
    when = datetime.fromtimestamp(comment.at, UTC)
    return f"--- {comment.author.name} ({comment.author.voice}), {when:%Y-%m-%d %H:%M} UTC\n{comment.text}"

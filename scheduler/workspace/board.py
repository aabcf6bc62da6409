"""The rules of the board, whoever is asking: a person, an assistant or an agent."""

from collections.abc import Sequence
from enum import StrEnum
from typing import TypeVar

from scheduler.config.automation import Automation
from scheduler.config.values import fixed_word, nearest
from scheduler.errors import Forbidden, Refusal
from storage import issues, runs, words
from storage.database import Tx
from storage.issues import OPEN, Author, Issue, Kind, Status, Voice
from storage.runs import Run

MAX_COMMENT = 100_000
MAX_TITLE = 200
MAX_QUERY_WORDS = 20
W = TypeVar("W", bound=StrEnum)


def word(choices: type[W], text: str, *others: str) -> W:
    """A status or a kind, however it is typed. `others` are further words that the caller has dealt with."""
    try:
        return choices(fixed_word(text))
    except ValueError:
        known, name = [*choices, *others], choices.__name__.lower()
        raise Refusal(
            f"There is no {name} '{text[:50]}'.{nearest(text[:50], known)} Use one of {', '.join(known)}."
        ) from None


def statuses(text: str | None) -> Sequence[Status]:
    """What a list is narrowed to."""
    if not text:
        return ()
    return OPEN if fixed_word(text) == "open" else (word(Status, text, "open"),)


def search_words(query: str | None) -> list[str]:
    found = words.of(query or "")
    if len(found) > MAX_QUERY_WORDS:
        raise Refusal(f"A search takes at most {MAX_QUERY_WORDS} words. Keep the rarest ones.")
    if query and query.strip() and not found:
        raise Refusal("A search goes by words and numbers, and this query has none.")
    return found


def cut(text: str, length: int, mark: str = "…") -> str:
    return text if len(text) <= length else text[: max(length - len(mark), 0)] + mark


def create(
    tx: Tx, run: Run, automation: Automation, title: str, status: Status, kind: Kind = Kind.TASK, key: str | None = None
) -> Issue:
    return issues.insert(
        tx,
        project=automation.project,
        automation=automation.name,
        definition=run.definition,
        kind=kind,
        key=key,
        title=cut(" ".join(title.split()), MAX_TITLE),
        status=status,
        reviewer=automation.reviewer,
    )


def comment(tx: Tx, issue: Issue, author: Author, text: str) -> None:
    if not text.strip():
        raise Refusal("The comment is empty.")
    if len(text) > MAX_COMMENT:
        raise Refusal(f"The comment has {len(text):,} characters, and the limit is {MAX_COMMENT:,}.")
    issues.add_comment(tx, issue.number, author, text)


def at_work(tx: Tx, issue: Issue) -> list[Run]:
    """The unfinished runs, which alone decide the issue's status."""
    return [run for run in runs.of_issue(tx, issue.number) if run.finished_at is None]


def check_move(tx: Tx, issue: Issue, status: Status, voice: str) -> None:
    if issue.reviewer and voice != Voice.PERSON and (issue.status == Status.IN_REVIEW or status not in OPEN):
        raise Forbidden(
            f"Issue {issue.number} has a reviewer, {issue.reviewer}. Only a person can close it or move it out of "
            "review; you can comment on it."
        )
    if issue.dismissed and voice == Voice.AGENT:
        raise Forbidden(f"A person cancelled issue {issue.number}, so it stays closed.")
    reopens = issue.status not in OPEN and status in OPEN
    if reopens and issue.key and (successor := issues.open_with_key(tx, issue.project, issue.key)):
        unnamed = voice == Voice.ASSISTANT and successor.automation != issue.automation  # it may not be exposed
        which = "Another issue" if unnamed else f"Issue {successor.number}"
        raise Refusal(f"{which} is open with the same key. Use that one, or close it first.")


def move(tx: Tx, issue: Issue, status: Status, author: Author) -> Issue:
    """Move an issue by hand. The thread records who did."""
    dismissed = status == Status.CANCELLED and author.voice == Voice.PERSON
    if status == issue.status:
        return issues.update(tx, issue.number, dismissed=True) if dismissed else issue
    check_move(tx, issue, status, author.voice)
    if busy := [run for run in at_work(tx, issue) if not run.cancelled_by or status != Status.CANCELLED]:
        raise Refusal(
            f"Issue {issue.number} follows its run {busy[0].label}, which is {busy[0].status}. "
            "Move it once that has ended."
        )
    note = f"{author.name} moved this from {issue.status} to {status}."
    issues.add_comment(tx, issue.number, Author("Watchbill", Voice.WATCHBILL, author.automation, author.run), note)
    return issues.move(tx, issue, status, dismissed=dismissed)

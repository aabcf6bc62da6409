"""Reading, discussing and moving issues. An issue is named by its number, with or without a #."""

import re

from scheduler.config.values import nearest
from scheduler.errors import Forbidden, NotFound, Refusal
from scheduler.runs import lifecycle
from scheduler.runs.lifecycle import Order
from scheduler.service import lookup
from scheduler.service.caller import Caller, Role
from scheduler.service.core import Core
from scheduler.service.issue_views import IssuePage, IssueView, listed, sees, whole
from scheduler.service.once import once
from scheduler.service.runs import order
from scheduler.workspace import board, threads
from storage import issue_search, issues, runs
from storage.database import Tx
from storage.issues import Author, Issue, Kind, Status, Voice
from storage.runs import Trigger

COMMENTS = 50


async def page(
    core: Core,
    caller: Caller,
    status: str | None = None,
    name: str | None = None,
    project: str | None = None,
    kind: str | None = None,
    query: str | None = None,
    since: float | None = None,
    limit: int = 20,
    cursor: str | None = None,
) -> IssuePage:
    """The newest first. `status` may also be "open", `name` is an automation's, and all of `query` must occur."""
    size, before = lookup.page_size(limit), lookup.position(cursor)

    def read(tx: Tx) -> IssuePage:
        wanted = issue_search.Filter(
            statuses=board.statuses(status),
            project=_project(tx, core, caller, project),
            automation=lookup.automation(tx, caller, name, or_removed=True).name if name else None,
            kind=board.word(Kind, kind) if kind else None,
            exposed_only=not caller.is_person,
            among=caller.agents,
            words=board.search_words(query),
            since=since,
        )
        found = issue_search.page(tx, wanted, before, size + 1)
        views = listed(tx, caller, core.base_url, found[:size])
        return IssuePage(views, str(views[-1].number) if len(found) > size else None)

    return await core.store.read(read)


async def counts(core: Core, caller: Caller, project: str | None = None) -> dict[str, int]:
    """How many issues have each status."""
    caller.require_person("count the whole board")
    return await core.store.read(lambda tx: issues.counts(tx, _project(tx, core, caller, project)))


async def get(core: Core, caller: Caller, issue: int | str, after: int = 0, limit: int = COMMENTS) -> IssueView:
    """The issue, with up to `limit` of the comments that come after that position in its thread."""
    if not 0 <= after < 2**30:
        raise Refusal("That position is not valid. Pass the next_after of the page before, or leave it out.")
    size = lookup.page_size(limit)
    return await core.store.read(lambda tx: whole(tx, caller, core.base_url, _find(tx, caller, issue), after, size))


async def update(
    core: Core,
    caller: Caller,
    issue: int | str,
    comment: str | None = None,
    status: str | None = None,
    follow_up: bool = False,
) -> IssueView:
    """Comment, move, or both; all of it or nothing. Returns the issue with the end of its thread.

    A follow-up puts the agent back to work on the comment: its run is the last of `runs`. Cancelling an issue cancels
    its unfinished runs.
    """
    wanted = board.word(Status, status) if status else None
    text = core.scrub(comment) if comment and (comment.strip() or not wanted) else None
    if text is None and (follow_up or not wanted):
        raise Refusal("A follow-up needs a comment." if follow_up else "Give a comment, a status, or both.")
    if follow_up and wanted:
        raise Refusal("A follow-up's run sets the status itself. Leave the status out.")

    def change(tx: Tx, found: Issue) -> int:
        if text and follow_up:
            _follow_up(tx, caller, found, text)
        elif text:
            board.comment(tx, found, _author(caller), text)
        if wanted:
            _move(tx, caller, found, wanted)
        return found.number

    def write(tx: Tx) -> IssueView:
        found = _find(tx, caller, issue)
        once(tx, caller, (found.number, text, wanted, follow_up), lambda: change(tx, found))
        return _latest(tx, core, caller, issues.require(tx, found.number))

    return await core.store.write(write)


async def observe(core: Core, caller: Caller, issue: int | str, on: bool) -> IssueView:
    """While it is on, agents may read the issue, and a change to it, or by a run on it, is only proposed."""
    caller.require_admin("switch observe-only on or off")
    return await core.store.write(
        lambda tx: _latest(tx, core, caller, issues.update(tx, _find(tx, caller, issue).number, observe_only=on))
    )


def _latest(tx: Tx, core: Core, caller: Caller, issue: Issue) -> IssueView:
    return whole(tx, caller, core.base_url, issue, max(issue.comments - COMMENTS, 0), COMMENTS)


def _find(tx: Tx, caller: Caller, issue: int | str) -> Issue:
    digits = re.fullmatch(r"\s*#?([0-9]{1,9})\s*", str(issue))
    found = issues.get(tx, int(digits[1])) if digits else None
    if found is None or not sees(tx, caller, found.automation):
        listing = "`watchbill issue list`" if caller.is_person else "list_issues"
        raise NotFound(f"There is no issue {str(issue)[:40]!r}. {listing} shows their numbers.")
    return found


def _project(tx: Tx, core: Core, caller: Caller, name: str | None) -> str | None:
    """A project that has left the configuration keeps its issues."""
    known = core.settings.projects
    if name and name not in known and not (name.isprintable() and any(issues.counts(tx, name).values())):
        raise NotFound(f"There is no project {name[:40]!r}.{nearest(name[:40], known) if caller.is_person else ''}")
    return name


def _author(caller: Caller, run: int | None = None) -> Author:
    return Author(caller.name, Voice.PERSON if caller.is_person else Voice.ASSISTANT, run=run)


def _follow_up(tx: Tx, caller: Caller, issue: Issue, text: str) -> None:
    board.check_move(tx, issue, Status.TODO, _author(caller).voice)
    entry = lookup.automation(tx, caller, issue.automation)
    run = order(tx, caller, entry, Order(Trigger.MANUAL, caller.name, context=text, issue=issue.number))
    board.comment(tx, issue, _author(caller, run.id), text)
    runs.set_text(tx, run.id, "input", threads.for_follow_up(tx, issue.number))


def _move(tx: Tx, caller: Caller, issue: Issue, status: Status) -> None:
    if caller.role is Role.MEMBER and caller.name.casefold() != (issue.reviewer or "").casefold():
        raise Forbidden(f"Only an admin or its reviewer may move issue {issue.number}. You can comment on it.")
    if status == Status.CANCELLED:
        board.check_move(tx, issue, status, _author(caller).voice)
        for run in board.at_work(tx, issue):
            lifecycle.cancel(tx, run, caller.name)
    board.move(tx, issues.require(tx, issue.number), status, _author(caller))

"""What callers are told of an issue."""

from dataclasses import dataclass, replace

from scheduler.config import registry
from scheduler.service.caller import Caller
from scheduler.service.views import LastRun, iso
from scheduler.workspace.board import cut
from storage import automations, issues, runs
from storage.database import Tx
from storage.issues import Comment, Evidence, Issue

EXCERPT = 300


@dataclass(frozen=True, slots=True)
class CommentView:
    position: int  # in the thread, from 1
    author: str
    voice: str  # person, assistant, agent or watchbill
    at: str
    text: str
    run_id: str | None  # the run that wrote it, or that it started


@dataclass(frozen=True, slots=True)
class IssueView:
    number: int
    title: str
    status: str
    kind: str
    key: str | None
    project: str
    assignee: str  # its automation
    reviewer: str | None
    observe_only: bool
    duplicate_of: int | None
    repeats: int  # how often its failure came again
    created_at: str
    updated_at: str
    url: str | None
    comment_count: int
    comments: list[CommentView]  # in a list, only the start of the latest
    next_after: int | None = None  # where the comments go on
    # These are null in a list.
    contract: dict[str, str] | None = None
    findings: list[str] | None = None  # each is source/key
    hypotheses: list[str] | None = None
    runs: list[LastRun] | None = None


@dataclass(frozen=True, slots=True)
class IssuePage:
    issues: list[IssueView]
    next_cursor: str | None


def listed(tx: Tx, caller: Caller, base_url: str | None, found: list[Issue]) -> list[IssueView]:
    latest = issues.latest_comments(tx, [issue.number for issue in found], EXCERPT + 1)
    excerpts = {number: [replace(said, text=cut(said.text, EXCERPT))] for number, said in latest.items()}
    return [_view(tx, caller, base_url, issue, excerpts.get(issue.number, [])) for issue in found]


def whole(tx: Tx, caller: Caller, base_url: str | None, issue: Issue, after: int, limit: int) -> IssueView:
    last = min(after + limit, issue.comments)
    contract = registry.definition(tx, issue.definition).contract
    return replace(
        _view(tx, caller, base_url, issue, issues.comments(tx, issue.number, after + 1, last)),
        next_after=last if last < issue.comments else None,
        contract={term: text for term, text in contract if text},
        findings=_findings(tx, caller, issue),
        hypotheses=issues.evidence(tx, issue.number, Evidence.HYPOTHESIS),
        runs=[
            LastRun(run.label, run.status, run.outcome, iso(run.finished_at)) for run in runs.of_issue(tx, issue.number)
        ],
    )


def sees(tx: Tx, caller: Caller, automation: str) -> bool:
    return caller.is_person or caller.sees(automation, bool(automations.require(tx, automation).exposed))


def _findings(tx: Tx, caller: Caller, issue: Issue) -> list[str]:
    """Each is named after its source, which is an automation."""
    sources = {name: name.partition("/")[0] for name in issues.evidence(tx, issue.number, Evidence.FINDING)}
    seen = {source for source in set(sources.values()) if sees(tx, caller, source)}
    return [name for name, source in sources.items() if source in seen]


def _view(tx: Tx, caller: Caller, base_url: str | None, issue: Issue, said: list[Comment]) -> IssueView:
    others = {comment.author.automation for comment in said} - {issue.automation}
    hidden = {name for name in others if name and not sees(tx, caller, name)}
    return IssueView(
        number=issue.number,
        title=issue.title,
        status=issue.status,
        kind=issue.kind,
        key=issue.key,
        project=issue.project,
        assignee=issue.automation,
        reviewer=issue.reviewer,
        observe_only=bool(issue.observe_only),
        duplicate_of=issue.duplicate_of,
        repeats=issue.repeats,
        created_at=iso(issue.created_at),
        updated_at=iso(issue.updated_at),
        url=base_url and f"{base_url}/issues/{issue.number}",
        comment_count=issue.comments,
        comments=[_comment(comment) for comment in said if comment.author.automation not in hidden],
    )


def _comment(comment: Comment) -> CommentView:
    author = comment.author
    run_id = runs.label(author.run) if author.run else None
    return CommentView(comment.position, author.name, author.voice, iso(comment.at), comment.text, run_id)

"""The `board` toolset: the issues of the run's project."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from scheduler.config.values import Effect
from scheduler.errors import Forbidden, NotFound, Refusal
from scheduler.tools.builtin import AnyBuiltin, Builtin, Parameters, Scope
from scheduler.workspace import board, findings, threads
from storage import issue_search, issues
from storage.database import Tx
from storage.issues import Author, Evidence, Issue, Kind, Status, Voice

LISTED = 50
MAX_EVIDENCE = 10_000  # of each sort, on one issue

Line = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]
KindWord = Literal["task", "inquiry", "case"]


class Opening(Parameters):
    title: Line
    body: str = Field("", description="What was seen, in Markdown.")
    kind: KindWord = Field("task", description="inquiry: a question for a person. case: a problem to investigate.")
    key: str = Field("", max_length=500, description="A stable name for the matter. Unset: the title.")
    findings: list[str] = Field([], max_length=1_000, description="Each as source/key.")
    hypotheses: list[Line] = Field([], max_length=20, description="For a case.")

    @property
    def identity(self) -> str:
        return " ".join((self.key.strip() or self.title).casefold().split())


class Listing(Parameters):
    status: Literal["open", "any", "todo", "in_progress", "in_review", "blocked", "done", "cancelled"] = "open"
    kind: Literal["any", KindWord] = "any"
    query: str = Field("", max_length=1_000, description="Words that must all occur.")
    before: int = Field(0, ge=0, description="Only issues with a lower number.")


class Numbered(Parameters):
    issue: int = Field(ge=1, lt=2**31)


class Remark(Numbered):
    text: str


class Move(Numbered):
    status: Literal["todo", "in_progress", "in_review", "blocked", "done", "cancelled"]


def _open(tx: Tx, scope: Scope, opening: Opening) -> str:
    """Open an issue. If one with its key is open already, this adds to that one instead."""
    project, kind = scope.automation.project, Kind(opening.kind)
    earlier = issues.open_with_key(tx, project, opening.identity)
    if earlier is None and (dismissed := issues.dismissed_with_key(tx, project, opening.identity)):
        raise Forbidden(f"A person cancelled issue {dismissed.number}, which has this key, so it is not opened again.")
    known = {finding.name for _, finding in findings.linked(tx, scope.automation, opening.findings) if finding}
    if unknown := [name for name in opening.findings if name not in known]:
        raise NotFound(f"There is no finding {unknown[0][:200]!r}. Name each as source/key, just as it was given.")

    issue = earlier or board.create(tx, scope.run, scope.automation, opening.title, Status.TODO, kind, opening.identity)
    added = []
    if list(Kind).index(kind) > list(Kind).index(Kind(issue.kind)):
        issue = issues.update(tx, issue.number, kind=kind)
        added.append(f"the kind {kind}")
    if opening.hypotheses and issue.kind != Kind.CASE:
        raise Refusal("Only a case has hypotheses. Make it a case, or put them in the body.")
    for sort, texts in ((Evidence.FINDING, opening.findings), (Evidence.HYPOTHESIS, opening.hypotheses)):
        if texts and (new := issues.add_evidence(tx, issue.number, sort, texts)):
            if len(issues.evidence(tx, issue.number, sort)) > MAX_EVIDENCE:
                raise Refusal(
                    f"Issue {issue.number} would pass its limit of {MAX_EVIDENCE:,} of them. Comment instead."
                )
            added.append(f"{sort} ({len(new)})")
    if opening.body.strip() and not issues.has_comment(tx, issue.number, opening.body):
        board.comment(tx, issue, _author(scope), opening.body)
        added.append("a comment")
    if earlier is None:
        return f"Opened issue {issue.number}."
    return f"Issue {issue.number} is open with this key already. Added to it: {', '.join(added) or 'nothing new'}."


def _list(tx: Tx, scope: Scope, listing: Listing) -> str:
    """List or search the project's issues, the newest first."""
    wanted = issue_search.Filter(
        statuses=() if listing.status == "any" else board.statuses(listing.status),
        project=scope.automation.project,
        kind=None if listing.kind == "any" else listing.kind,
        words=board.search_words(listing.query),
    )
    found = issue_search.page(tx, wanted, listing.before, LISTED + 1)
    lines = [threads.headline(issue) for issue in found[:LISTED]]
    if len(found) > LISTED:
        lines.append(f"There are more: call again with before={found[LISTED - 1].number}.")
    return "\n".join(lines) or "No issue matches."


def _read(tx: Tx, scope: Scope, wanted: Numbered) -> str:
    """Read an issue and its comments."""
    return threads.thread(tx, _find(tx, scope, wanted))


def _comment(tx: Tx, scope: Scope, remark: Remark) -> str:
    """Comment on an issue. Your report from finish reaches your own issue without this."""
    board.comment(tx, _find(tx, scope, remark), _author(scope), remark.text)
    return f"Commented on issue {remark.issue}."


def _move(tx: Tx, scope: Scope, move: Move) -> str:
    """Change an issue's status. Your own issue moves by itself."""
    board.move(tx, _find(tx, scope, move), Status(move.status), _author(scope))
    return f"Issue {move.issue} is now {move.status}."


def _find(tx: Tx, scope: Scope, wanted: Numbered) -> Issue:
    issue = issues.get(tx, wanted.issue)
    if issue is None or issue.project != scope.automation.project:
        raise NotFound(f"This project has no issue {wanted.issue}.")
    return issue


def _author(scope: Scope) -> Author:
    return Author(scope.agent.name, Voice.AGENT, scope.automation.name, scope.run.id)


def _opening_is_observed(tx: Tx, scope: Scope, opening: Opening) -> bool:
    issue = issues.open_with_key(tx, scope.automation.project, opening.identity)
    return bool(issue and issue.observe_only) or findings.any_observed(tx, scope.automation, opening.findings)


def _is_observed(tx: Tx, scope: Scope, wanted: Numbered) -> bool:
    return bool(_find(tx, scope, wanted).observe_only)


TOOLS: tuple[AnyBuiltin, ...] = (
    Builtin("board.open_issue", Effect.WRITE, Opening, _open, _opening_is_observed),
    Builtin("board.list_issues", Effect.READ, Listing, _list),
    Builtin("board.read_issue", Effect.READ, Numbered, _read),
    Builtin("board.comment", Effect.WRITE, Remark, _comment, _is_observed),
    Builtin("board.move_issue", Effect.WRITE, Move, _move, _is_observed),
)

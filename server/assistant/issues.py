"""The tools that read and work the issues of exposed automations."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, Field
from pydantic_core import to_jsonable_python

from scheduler.service import issues
from scheduler.service.issue_views import IssueView
from server.assistant import sizes
from server.assistant.tool import Arguments, Call, JsonObject, Limit, Text
from storage.issues import Kind, Status

LATEST_COMMENTS = 3  # told back after a change

Number = Annotated[int, BeforeValidator(lambda number: str(number).strip().removeprefix("#"))]


@dataclass(frozen=True, slots=True)
class IssueReply(IssueView):
    next_offset: int | None = None  # where the text of a long comment goes on
    hint: str | None = None  # what to call next


class ListIssues(Arguments):
    agent: str | None = None
    status: str | None = Field(None, json_schema_extra={"enum": ["open", *Status]})
    kind: str | None = Field(None, json_schema_extra={"enum": [*Kind]})
    project: str | None = None
    query: Text | None = None
    limit: Limit = 20
    cursor: str | None = None


class GetIssue(Arguments):
    issue: Number
    after: int = Field(0, ge=0, description="next_after")
    offset: int = Field(0, ge=0, description="next_offset")


class UpdateIssue(Arguments):
    issue: Number
    comment: Text | None = None
    status: str | None = Field(None, json_schema_extra={"enum": [*Status]})
    follow_up: bool = Field(False, description="Run its agent on the comment")


async def list_issues(call: Call, given: ListIssues) -> JsonObject:
    filters = given.status, given.agent, given.project, given.kind, given.query
    return await sizes.page(
        lambda limit: issues.page(call.core, call.caller, *filters, limit=limit, cursor=given.cursor),
        "issues",
        given.limit,
    )


async def get_issue(call: Call, given: GetIssue) -> JsonObject:
    told, comments = _apart(await issues.get(call.core, call.caller, given.issue, given.after))
    if comments:
        comments[0]["text"] = comments[0]["text"][given.offset :]
    room = sizes.ROOM - sizes.tokens(told) - 100
    told["comments"] = shown = []
    for comment in comments:
        if (cost := sizes.tokens(comment)) <= room:
            shown.append(comment)
            room -= cost
            continue
        told["next_after"] = comment["position"] - 1
        if not shown:  # too long even for a page of its own
            text = sizes.beginning(comment["text"], room - sizes.tokens(comment | {"text": ""}))
            shown.append(comment | {"text": text})
            told["next_offset"] = given.offset + len(text)
        break
    if told["next_after"] is not None:
        offset = f" and offset={told['next_offset']}" if "next_offset" in told else ""
        told["hint"] = f"The thread goes on: call get_issue with after={told['next_after']}{offset}."
    return told


async def update_issue(call: Call, given: UpdateIssue) -> JsonObject:
    issue = await issues.update(call.core, call.caller, given.issue, given.comment, given.status, given.follow_up)
    told, comments = _apart(issue)
    told["comments"] = [sizes.shortened(comment, sizes.PART_ROOM) for comment in comments[-LATEST_COMMENTS:]]
    if given.follow_up and issue.runs:
        told["hint"] = f"Its agent is back at work: call get_run with run_id={issue.runs[-1].run_id} and wait_seconds."
    return told


def _apart(issue: IssueView) -> tuple[dict[str, Any], list[Any]]:
    """The issue without its thread, and the thread."""
    whole = to_jsonable_python(issue)
    return sizes.shortened(whole | {"comments": []}, sizes.HEAD_ROOM), whole["comments"]

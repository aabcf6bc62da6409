"""The board's columns, and an issue's page."""

from starlette.responses import Response
from starlette.routing import Route

from scheduler.errors import Refusal
from scheduler.service import issues, lookup
from scheduler.service.core import Core
from server.console.visit import Visit, get, post
from storage.issues import OPEN, Status

COLUMNS = (*OPEN, Status.DONE)
COLUMN = 12
PAGE = 50
COMMENTS = 20


def routes(core: Core) -> list[Route]:
    return [
        get(core, "/board", index),
        get(core, "/issues/{issue}", show),
        get(core, "/issues/{issue}/comment", show),  # where a refused comment leaves the browser
        post(core, "/issues/{issue}/comment", comment),
        post(core, "/issues/{issue}/move", move),
        post(core, "/issues/{issue}/observe", observe),
    ]


async def index(visit: Visit) -> Response:
    """Columns, or one list when the issues are narrowed by anything but their project."""
    core, caller = visit.core, visit.caller
    status, name, project, query, cursor = map(visit.query, ("status", "automation", "project", "q", "cursor"))
    if status or name or query:
        page = await issues.page(core, caller, status, name, project, query=query, limit=PAGE, cursor=cursor)
        return visit.page("issues", page=page, statuses=Status)
    columns = {each: await issues.page(core, caller, each, project=project, limit=COLUMN) for each in COLUMNS}
    return visit.page("board", columns=columns, counts=await issues.counts(core, caller, project))


async def show(visit: Visit, problem: str | None = None) -> Response:
    """With the end of the thread, unless `after` asks for an earlier part."""
    core, caller, number = visit.core, visit.caller, visit.path("issue")
    after = lookup.number(visit.query("after") or "")
    issue = await issues.get(core, caller, number, after or 0, COMMENTS)
    if after is None and issue.next_after:
        after = issue.comment_count - COMMENTS
        issue = await issues.get(core, caller, number, after, COMMENTS)
    earlier = max(after - COMMENTS, 0) if after else None
    status = 422 if problem else 200
    return await visit.long_page("issue", status, issue=issue, earlier=earlier, statuses=Status, problem=problem)


async def comment(visit: Visit) -> Response:
    text, follow_up = visit.typed("comment"), bool(visit.typed("follow_up"))
    try:
        issue = await issues.update(visit.core, visit.caller, visit.path("issue"), text, follow_up=follow_up)
    except Refusal as refusal:
        return await show(visit, str(refusal))
    return visit.go(f"/issues/{issue.number}#comment-{issue.comment_count}")


async def move(visit: Visit) -> Response:
    issue = await issues.update(visit.core, visit.caller, visit.path("issue"), status=visit.typed("status"))
    return visit.go(f"/issues/{issue.number}")


async def observe(visit: Visit) -> Response:
    await issues.observe(visit.core, visit.caller, visit.path("issue"), bool(visit.typed("on")))
    return visit.back()

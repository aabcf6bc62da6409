"""The MCP Tasks extension. A task is a run under another name, so it is as durable, and as private."""

from collections.abc import Awaitable, Callable
from functools import partial

from mcp.server import Server, ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types import INTERNAL_ERROR, INVALID_PARAMS, MISSING_REQUIRED_CLIENT_CAPABILITY, RequestParams
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from scheduler.errors import Refusal
from scheduler.service import runs
from scheduler.service.core import Core
from server.assistant.exchange import caller_of, success
from server.assistant.runs import RunAgent, reply, run_agent
from server.assistant.tool import Call, JsonObject
from storage.database import StoreError
from storage.runs import Status

EXTENSION = "io.modelcontextprotocol/tasks"
SHORT_WAIT = 2.0
POLL_MS = 1_000
WORKING: dict[object, str] = {
    Status.QUEUED: "Waiting for its turn.",
    Status.RUNNING: "Running.",
    Status.AWAITING_INPUT: "Waiting for a person to approve a call.",  # not input_required: no client may answer it
}


class TaskParams(RequestParams):
    task_id: str


def add_to(server: Server, core: Core) -> None:
    server.extensions[EXTENSION] = {}
    for method, answer in (("tasks/get", _get), ("tasks/update", _update), ("tasks/cancel", _cancel)):
        server.add_request_handler(method, TaskParams, partial(_handle, core, answer))


def declared(context: ServerRequestContext) -> bool:
    capabilities = context.session.client_capabilities
    extensions = capabilities.extensions if capabilities else None
    return context.protocol_version in MODERN_PROTOCOL_VERSIONS and EXTENSION in (extensions or ())


async def start(call: Call, given: RunAgent) -> JsonObject:
    """The run itself if it is quick or needs a person at once, else a task."""
    run = await run_agent(call, given.model_copy(update={"wait_seconds": min(given.wait_seconds, SHORT_WAIT)}))
    return {"resultType": "task", **_task(run)} if run["status"] in (Status.QUEUED, Status.RUNNING) else success(run)


async def _handle(
    core: Core, answer: Callable[[Call, str], Awaitable[JsonObject]], context: ServerRequestContext, params: TaskParams
) -> JsonObject:
    if not declared(context):
        needed: JsonObject = {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}
        raise MCPError(MISSING_REQUIRED_CLIENT_CAPABILITY, f"Declare the extension {EXTENSION} to use tasks.", needed)
    try:
        return await answer(Call(core, caller_of(core, context)), params.task_id)
    except Refusal as refusal:
        raise MCPError(INVALID_PARAMS, core.scrub(str(refusal))) from None
    except StoreError as error:
        raise MCPError(INTERNAL_ERROR, core.scrub(str(error))) from None


async def _get(call: Call, run_id: str) -> JsonObject:
    run = reply(await runs.get(call.core, call.caller, run_id))
    task = _task(run)
    return task | {"result": success(run)} if task["status"] == "completed" else task


async def _update(call: Call, run_id: str) -> JsonObject:
    """A run never asks the client for input, so whatever is sent is ignored."""
    await runs.get(call.core, call.caller, run_id)
    return {}


async def _cancel(call: Call, run_id: str) -> JsonObject:
    if (await runs.get(call.core, call.caller, run_id)).status in WORKING:
        await runs.cancel(call.core, call.caller, run_id)
    return {}


def _task(run: JsonObject) -> JsonObject:
    """A failed run is a completed task, whose result says so: `failed` is kept for faults of the protocol."""
    ended = "cancelled" if run["status"] == Status.CANCELLED else "completed"
    return {
        "taskId": run["run_id"],
        "status": "working" if run["status"] in WORKING else ended,
        "statusMessage": run["message"] or WORKING.get(run["status"], f"The run's status is {run['status']}."),
        "createdAt": run["created_at"],
        "lastUpdatedAt": run["finished_at"] or run["started_at"] or run["created_at"],
        "ttlMs": None,
        "pollIntervalMs": POLL_MS,
    }

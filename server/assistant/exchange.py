"""Between the SDK and a tool: who is calling, and the form of the answer."""

from mcp.server import ServerRequestContext
from pydantic_core import to_json

from scheduler.service.caller import Caller, Role
from scheduler.service.core import Core
from server.assistant.tool import JsonObject
from server.local import REQUEST_TOKEN

LONGEST_NAME = 64
LONGEST_ERROR = 4_000


def caller_of(core: Core, context: ServerRequestContext) -> Caller:
    if context.request is not None:  # HTTP, where the credential has been checked already
        caller: Caller = context.request.state.caller
        return caller
    client = context.session.client_params
    name = core.scrub(client.client_info.name).strip()[:LONGEST_NAME] if client else ""
    token = context.meta.get(REQUEST_TOKEN) if context.meta else None
    return Caller("stdio", name or "assistant", Role.ASSISTANT, request=token if isinstance(token, str) else None)


def success(facts: JsonObject) -> JsonObject:
    """In both forms, since some clients show the model only one."""
    content: JsonObject = {"type": "text", "text": to_json(facts).decode()}
    return {"resultType": "complete", "content": [content], "structuredContent": facts, "isError": False}


def failure(message: str) -> JsonObject:
    return {"resultType": "complete", "content": [{"type": "text", "text": message[:LONGEST_ERROR]}], "isError": True}

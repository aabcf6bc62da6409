"""The tool with which an assistant proposes a new agent."""

import json
from typing import Annotated

from pydantic import BeforeValidator, Field
from pydantic_core import to_jsonable_python

from scheduler.service import drafts
from server.assistant.tool import Arguments, Call, JsonObject, Text


def _as_list(value: object) -> object:
    if not isinstance(value, str):
        return value
    return json.loads(value) if value.startswith("[") else value.replace(",", " ").split()


class DraftAgent(Arguments):
    name: str = Field(description="Letters, digits, - and _")
    description: str
    prompt: Text = Field(description="Complete instructions; it will not see this chat")
    tools: Annotated[list[str], BeforeValidator(_as_list)] = Field([], description="Such as git.git_log or memory.*")
    cron: str | None = Field(None, description="Five fields")
    at: str | None = Field(None, description="Instead of cron, once: local ISO time")
    timezone: str | None = Field(None, description="IANA; needed with cron or at")


async def draft_agent(call: Call, given: DraftAgent) -> JsonObject:
    return dict(to_jsonable_python(await drafts.create(call.core, call.caller, **dict(given))))

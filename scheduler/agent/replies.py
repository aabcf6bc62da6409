"""A model's reply in the form that the journal keeps and later requests repeat."""

import json
import secrets

from pydantic import TypeAdapter
from pydantic_ai.messages import ModelResponse, TextPart, ThinkingPart, ToolCallPart

_REPLY = TypeAdapter(ModelResponse)


def mend(response: ModelResponse) -> None:
    """Give each call an id of its own and its arguments as text, and replace what UTF-8 cannot hold."""
    taken = {""}
    for part in response.parts:
        if isinstance(part, TextPart | ThinkingPart):
            part.content = _storable(part.content)
        elif isinstance(part, ToolCallPart):
            arguments = part.args if isinstance(part.args, str) else json.dumps(part.args or {}, ensure_ascii=False)
            part.args = _storable(arguments).strip() or "{}"
            part.tool_name = _storable(part.tool_name)
            if part.tool_call_id in taken:
                part.tool_call_id = f"call_{secrets.token_hex(8)}"
            taken.add(part.tool_call_id)


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()


def dump(response: ModelResponse) -> str:
    return _REPLY.dump_json(response, exclude_none=True).decode()


def restore(message: str) -> ModelResponse:
    return _REPLY.validate_json(message)

"""Adjustments for the providers that are reached through OpenAI's SDK."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from openai import AsyncOpenAI
from openai.types.chat import ChatCompletion
from pydantic_ai.models.openai import OpenAIChatModel


def tune(sdk: AsyncOpenAI, own_service: bool) -> None:
    if not own_service:
        # The SDK read these from the process's environment, and they are for OpenAI alone.
        sdk.organization = sdk.project = None
    resources: tuple[Any, ...] = (sdk.chat.completions, sdk.responses)
    for resource in resources:
        resource.create = _unwalked(resource.create)


def _unwalked(create: Callable[..., Awaitable[object]]) -> Callable[..., Awaitable[object]]:
    """The SDK walks each argument against its type hints and changes nothing, which is two thirds of the work of
    sending a long history. What is in `extra_body` replaces the argument of the same name, and is sent as it is.
    """

    def create_unwalked(**arguments: Any) -> Awaitable[object]:
        bulk = {name: arguments[name] for name in ("messages", "input", "tools") if type(arguments.get(name)) is list}
        extra_body = {**bulk, **(arguments.get("extra_body") or {})}
        return create(**{**arguments, **dict.fromkeys(bulk, ()), "extra_body": extra_body})

    return create_unwalked


class ForgivingChatModel(OpenAIChatModel):
    """Small servers leave out a call's id, or send its arguments as an object. The meaning is clear all the same."""

    def validate_completion(self, response: ChatCompletion) -> Any:
        # Nothing has been validated yet, so any attribute may be absent or of any type.
        for choice in response.choices or ():
            for call in getattr(getattr(choice, "message", None), "tool_calls", None) or ():
                if function := getattr(call, "function", None):
                    call.id = str(call.id or "")
                    if not isinstance(function.arguments, str):
                        function.arguments = json.dumps(function.arguments or {}, ensure_ascii=False)
        return super().validate_completion(response)

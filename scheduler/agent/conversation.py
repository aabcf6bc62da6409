"""One agent's exchange with its model. The history only grows, so that each request begins with the one before."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, Self

from pydantic import JsonValue
from pydantic_core import from_json

from scheduler.config.providers import PROVIDERS
from scheduler.tools.tool import Arguments

# pydantic_ai takes a second to import, so the methods import it: by then, opening the endpoint has loaded it.
if TYPE_CHECKING:
    from pydantic_ai.messages import ModelMessage, ModelRequestPart, ModelResponse

    from scheduler.agent.endpoint import Endpoint
    from scheduler.config.settings import Model

# Prose has about four characters to a token and JSON three. An estimate for a budget should err on the high side.
CHARACTERS_PER_TOKEN = 3


class Rejected(Exception):
    """The provider refused this request, and would refuse it again."""


class Offered(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def schema(self) -> Mapping[str, JsonValue]: ...


@dataclass(frozen=True, slots=True)
class Call:
    id: str
    name: str
    arguments: Arguments | None  # None if the model wrote anything but a JSON object
    raw: str


@dataclass(frozen=True, slots=True)
class Turn:
    text: str
    calls: tuple[Call, ...]
    message: str  # what to store, for Conversation.recall
    input_tokens: int  # without those that the provider read from its cache
    output_tokens: int
    usd: float | None
    cut: bool  # it ran into max_tokens
    refusal: str | None  # why the model declined to answer, which is paid for like any reply


class Conversation:
    """For more than one request, use it in `async with`: `claude` then keeps its process, and so its prompt cache."""

    def __init__(self, endpoint: Endpoint, model: Model, instructions: str, tools: Sequence[Offered]) -> None:
        self._endpoint = endpoint
        self._client = endpoint.client
        self._price = model.usd_per_million
        self._max_tokens = model.max_tokens or PROVIDERS[model.provider].max_tokens
        self._tools = tools
        self._parameters = endpoint.parameters(instructions, tools)
        self._history: list[ModelMessage] = []
        self._unanswered: list[ModelRequestPart] = []
        self._characters = len(instructions)

    async def __aenter__(self) -> Self:
        self._session = self._endpoint.session()
        self._client = await self._session.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.__aexit__(None, None, None)

    def say(self, text: str) -> None:
        from pydantic_ai.messages import UserPromptPart

        self._unanswered.append(UserPromptPart(text))
        self._characters += len(text)

    def answer(self, call_id: str, name: str, text: str) -> None:
        from pydantic_ai.messages import ToolReturnPart

        self._unanswered.append(ToolReturnPart(name, text, call_id))
        self._characters += len(text)

    def recall(self, message: str) -> tuple[Call, ...]:
        """Add a stored turn to the history, and return its calls."""
        from pydantic_ai.messages import ModelRequest

        from scheduler.agent.replies import restore

        response = restore(message)
        self._history += [ModelRequest(self._unanswered), response]
        self._unanswered = []
        self._characters += _length(response)
        return tuple(_call(part.tool_call_id, part.tool_name, str(part.args)) for part in response.tool_calls)

    async def ask(self, max_tokens: int, timeout: float) -> Turn:
        """Make one request. Raises Unreachable, NotReady or Rejected, and then the history is as it was."""
        from pydantic_ai.messages import ModelRequest

        from scheduler.agent.replies import dump

        max_tokens = min(max_tokens, self._max_tokens)
        messages = [*self._history, ModelRequest(self._unanswered)]
        response = await self._endpoint.request(self._client, messages, self._parameters, max_tokens, timeout)
        self._estimate_unreported_usage(response)
        message, usage = dump(response), response.usage
        return Turn(
            text=response.text or "",
            # The history takes the stored form, so a resumed run sends the same bytes as an unbroken one.
            calls=self.recall(message),
            message=message,
            input_tokens=max(usage.input_tokens - usage.cache_read_tokens, 0),
            output_tokens=usage.output_tokens,
            usd=self._usd(response),
            cut=response.finish_reason == "length",
            refusal=self._endpoint.refusal(response),
        )

    def _estimate_unreported_usage(self, response: ModelResponse) -> None:
        usage = response.usage
        usage.unmeasured_requests = 0
        if usage.input_tokens <= 0:
            tools = sum(len(tool.description) + len(json.dumps(dict(tool.schema))) for tool in self._tools)
            usage.input_tokens = (self._characters + tools) // CHARACTERS_PER_TOKEN + 1
        if usage.output_tokens <= 0:
            usage.output_tokens = _length(response) // CHARACTERS_PER_TOKEN + 1

    def _usd(self, response: ModelResponse) -> float | None:
        if self._price is None:
            return self._endpoint.published_price(response)
        price, usage = self._price, response.usage
        cached = 0 if price.cached_input is None else min(usage.cache_read_tokens, usage.input_tokens)
        reading = (usage.input_tokens - cached) * price.input + cached * (price.cached_input or 0)
        return (reading + usage.output_tokens * price.output) / 1_000_000


def _length(response: ModelResponse) -> int:
    calls = sum(len(part.tool_name) + len(str(part.args)) for part in response.tool_calls)
    return len(response.text or "") + len(response.thinking or "") + calls


def _call(call_id: str, name: str, raw: str) -> Call:
    try:
        arguments = from_json(raw, allow_inf_nan=False)
    except ValueError:
        arguments = None
    return Call(call_id, name, arguments if isinstance(arguments, dict) else None, raw)

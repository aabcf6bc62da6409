"""One request to one model: what it carries and what it cost."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from functools import lru_cache

from pydantic_ai.direct import model_request
from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import InstructionPart, ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition
from pydantic_core import from_json, to_json

from scheduler.agent.conversation import Offered
from scheduler.agent.failures import explain, quote
from scheduler.agent.providers import Access
from scheduler.agent.replies import mend
from scheduler.config.providers import PROVIDERS
from scheduler.errors import NotReady, Unreachable

MIN_REPLY_TOKENS = 16  # OpenAI refuses less


class Endpoint:
    def __init__(self, access: Access, client: Model) -> None:
        self.client = client
        self._access = access
        self._settings = _settings(client, PROVIDERS[access.provider].sdk)
        self._unpriced: set[str | None] = set()
        # The client would rewrite every tool's schema into its provider's dialect on every request. Do it once.
        self._dialect = client.profile.get("json_schema_transformer")
        client.profile = {**client.profile, "json_schema_transformer": None}
        self._define = lru_cache(maxsize=4096)(self._definition)

    def session(self) -> AbstractAsyncContextManager[Model]:
        """The client for one conversation. Most providers keep nothing between requests, and share theirs."""
        return self.client.session() if hasattr(self.client, "session") else nullcontext(self.client)

    def parameters(self, instructions: str, tools: Sequence[Offered]) -> ModelRequestParameters:
        return ModelRequestParameters(
            instruction_parts=[InstructionPart(content=instructions)] if instructions else [],
            function_tools=[self._define(tool.name, tool.description, to_json(dict(tool.schema))) for tool in tools],
        )

    def _definition(self, name: str, description: str, schema_json: bytes) -> ToolDefinition:
        # Strict mode would let a free-form object argument be nothing but {}.
        schema = from_json(schema_json)
        try:
            schema = self._dialect(schema, strict=False).walk() if self._dialect else schema
        except UserError as error:
            raise NotReady(f"{self._access} cannot take the tool {name}: {error} Leave it out of `tools`.") from error
        return ToolDefinition(name=name, description=description, parameters_json_schema=schema, strict=False)

    async def request(
        self,
        client: Model,
        messages: Sequence[ModelMessage],
        parameters: ModelRequestParameters,
        max_tokens: int,
        timeout: float,
    ) -> ModelResponse:
        try:
            # An HTTP timeout restarts with every byte, so it would never stop a provider that trickles.
            async with asyncio.timeout(timeout):
                response = await model_request(
                    client,
                    messages,
                    model_settings={**self._settings, "max_tokens": max(max_tokens, MIN_REPLY_TOKENS)},
                    model_request_parameters=parameters,
                    instrument=False,
                )
        except TimeoutError:
            raise Unreachable(f"The model {self._access} did not answer within {timeout:.0f} s.") from None
        except Exception as error:  # an SDK can fail in any way on an answer that it did not expect
            raise explain(error, self._access) from error
        if response.finish_reason == "error":
            raise Unreachable(f"The model {self._access} broke off its answer.")
        mend(response)
        return response

    def refusal(self, response: ModelResponse) -> str | None:
        if response.finish_reason != "content_filter":
            return None
        said = (response.provider_details or {}).get("refusal", "its content filter stopped the answer")
        return f"The model {self._access} declined: {quote(said, self._access)}. Check the prompt and its input."

    def published_price(self, response: ModelResponse) -> float | None:
        if PROVIDERS[self._access.provider].sign_in:
            return None  # a subscription is not billed at the API's prices
        if response.usage.cost is not None:
            return float(response.usage.cost)
        # A reply may name a snapshot that is newer than the price list.
        for name in (response.model_name, self._access.name):
            if name not in self._unpriced:
                try:
                    return float(replace(response, model_name=name).cost().total_price)
                except LookupError:
                    self._unpriced.add(name)
                except ValueError:  # no name, or token counts that do not add up
                    continue
        return None


def _settings(client: Model, sdk: str) -> ModelSettings:
    """Prompt caching is on. Retries are off, since the run makes its own, on the record and within its budget."""
    settings = ModelSettings(cache=True)
    if sdk in ("openai", "anthropic") and client.provider:
        client.provider.client.max_retries = 0  # as a setting, it would copy the SDK's client for every request
    elif "max_retries" not in client.unsupported_settings:
        settings["max_retries"] = 0
    return settings

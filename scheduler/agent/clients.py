"""Builds the pydantic-ai client of a model. Slow to import and to run, so it is used in a thread."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import Provider, infer_provider_class

from scheduler.agent.providers import Access
from scheduler.config.providers import PROVIDERS
from scheduler.errors import NotReady

# Given no key, an SDK takes one from the process's environment, and would send OpenAI's to somebody else's server.
NO_KEY = "none"


def build_client(access: Access, data_dir: Path, program: Path | None) -> Model:
    try:
        client = _BUILDERS.get(access.provider, _by_name)(access, data_dir, program)
    except (ImportError, TypeError, UserError, ValueError) as error:
        raise NotReady(f"The model {access} cannot be set up: {error}") from error
    if PROVIDERS[access.provider].sdk == "openai" and client.provider:
        from scheduler.agent.openai_api import tune

        tune(client.provider.client, own_service=access.provider == "openai")
    return client


def _served_by(provider: Provider[Any], access: Access) -> Model:
    return infer_model(str(access), lambda _: provider)


def _by_name(access: Access, data_dir: Path, program: Path | None) -> Model:
    provider = PROVIDERS[access.provider]
    arguments = {"api_key": access.key or NO_KEY}
    if access.url:
        arguments[provider.url_argument] = access.url
    if provider.option and access.option:
        arguments[provider.option[0]] = access.option
    make: Callable[..., Provider[Any]] = infer_provider_class(access.provider)
    return _served_by(make(**arguments), access)


def _compatible(access: Access, data_dir: Path, program: Path | None) -> Model:
    from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

    from scheduler.agent.openai_api import ForgivingChatModel

    # With "openai" in the provider's name, the price list would charge OpenAI's prices for a local model.
    provider = OpenAICompatibleProvider("compatible", base_url=str(access.url), api_key=access.key or NO_KEY)
    return ForgivingChatModel(access.name, provider=provider)


def _claude_agent(access: Access, data_dir: Path, program: Path | None) -> Model:
    from scheduler.agent.claude_model import Claude

    assert program is not None
    return Claude(access.name, program)


def _chatgpt(access: Access, data_dir: Path, program: Path | None) -> Model:
    from scheduler.agent.chatgpt import provider

    return _served_by(provider(data_dir), access)


_BUILDERS: dict[str, Callable[[Access, Path, Path | None], Model]] = {
    "openai-compatible": _compatible,
    "claude-agent": _claude_agent,
    "openai-chatgpt": _chatgpt,
}

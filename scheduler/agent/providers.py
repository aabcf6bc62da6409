"""Which model providers there are, and what each needs. Cheap to ask: nothing here imports a provider's SDK."""

import shutil
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from scheduler.config.environment import Environment
from scheduler.config.settings import Model
from scheduler.config.values import nearest
from scheduler.errors import NotReady

CHATGPT_TOKENS = "chatgpt.json"


@dataclass(frozen=True, slots=True)
class Provider:
    keys: tuple[str, ...] = ()  # the variables that usually hold its key; none if it can do without one
    extra: str = "openai"  # the extra of pydantic-ai-slim that installs its SDK
    sdk: str = "openai"
    url_variable: str | None = None
    default_url: str | None = None
    url_argument: str = "base_url"
    needs_url: bool = False
    program: str | None = None
    sign_in: str | None = None  # the command that signs in, where there is no key
    max_tokens: int = 16_000  # per reply. Servers refuse a request that asks for more than their model can write
    suggested: str | None = None  # the model that `init` offers


# In the order in which `init` prefers them.
PROVIDERS = {
    "anthropic": Provider(
        ("ANTHROPIC_API_KEY",),
        "anthropic",
        "anthropic",
        url_variable="ANTHROPIC_BASE_URL",
        suggested="claude-sonnet-5-6",
    ),
    "openai": Provider(("OPENAI_API_KEY",), url_variable="OPENAI_BASE_URL", suggested="gpt-6.2-sol"),
    "claude-agent": Provider(
        (),
        "claude-agent",
        "claude_agent_sdk",
        program="claude",
        sign_in="claude auth login",
        suggested="claude-sonnet-5-6",
    ),
    "openai-chatgpt": Provider(sign_in="watchbill login chatgpt"),
    "openai-compatible": Provider(needs_url=True, max_tokens=8_000),
    "ollama": Provider(
        url_variable="OLLAMA_BASE_URL", default_url="http://127.0.0.1:11434/v1", max_tokens=8_000, suggested="qwen3:8b"
    ),
    "alibaba": Provider(("ALIBABA_API_KEY", "DASHSCOPE_API_KEY"), max_tokens=8_000),
    "azure": Provider(
        ("AZURE_OPENAI_API_KEY",), url_variable="AZURE_OPENAI_ENDPOINT", url_argument="azure_endpoint", needs_url=True
    ),
    "bedrock": Provider(("AWS_BEARER_TOKEN_BEDROCK",), "bedrock", "boto3", max_tokens=8_000),
    "cerebras": Provider(("CEREBRAS_API_KEY",)),
    "cohere": Provider(("CO_API_KEY",), "cohere", "cohere", max_tokens=4_000),
    "crusoe": Provider(("CRUSOE_API_KEY",)),
    "deepseek": Provider(("DEEPSEEK_API_KEY",), max_tokens=8_000),
    "fireworks": Provider(("FIREWORKS_API_KEY",), max_tokens=4_000),
    "google": Provider(("GOOGLE_API_KEY", "GEMINI_API_KEY"), "google", "google.genai"),
    "groq": Provider(("GROQ_API_KEY",), "groq", "groq", max_tokens=8_000),
    "heroku": Provider(("HEROKU_INFERENCE_KEY",), max_tokens=4_000),
    "huggingface": Provider(("HF_TOKEN",), "huggingface", "huggingface_hub", max_tokens=8_000),
    "litellm": Provider(url_argument="api_base", needs_url=True, max_tokens=8_000),
    "meta": Provider(("META_API_KEY",)),
    "mistral": Provider(("MISTRAL_API_KEY",), "mistral", "mistralai"),
    "moonshotai": Provider(("MOONSHOTAI_API_KEY",)),
    "nebius": Provider(("NEBIUS_API_KEY",), max_tokens=8_000),
    "openrouter": Provider(("OPENROUTER_API_KEY",)),
    "ovhcloud": Provider(("OVHCLOUD_API_KEY",), max_tokens=8_000),
    "sambanova": Provider(("SAMBANOVA_API_KEY",), max_tokens=4_000),
    "together": Provider(("TOGETHER_API_KEY",), max_tokens=8_000),
    "vercel": Provider(("VERCEL_AI_GATEWAY_API_KEY",)),
    "vllm": Provider(needs_url=True, max_tokens=8_000),
    "xai": Provider(("XAI_API_KEY",), "xai", "xai_sdk"),
    "zai": Provider(("ZAI_API_KEY",)),
}


@dataclass(frozen=True, slots=True)
class Access:
    """A model with every variable looked up. Equal values share one client."""

    provider: str
    name: str
    url: str | None = field(repr=False)
    key: str | None = field(repr=False)
    key_source: str  # where a person goes to correct the key

    def __str__(self) -> str:
        return f"{self.provider}:{self.name}"


def resolve(model: Model, environment: Environment) -> Access:
    provider = PROVIDERS.get(model.provider)
    if provider is None:
        raise NotReady(
            f"There is no model provider '{model.provider}'.{nearest(model.provider, PROVIDERS)} "
            "For a server that speaks OpenAI's API, use 'openai-compatible' with a base_url."
        )
    key, source = _key(model, provider, environment)
    return Access(model.provider, model.name, _url(model, provider, environment), key, source)


def _key(model: Model, provider: Provider, environment: Environment) -> tuple[str | None, str]:
    key, source = environment.expand(model.api_key or "").strip(), "its api_key under [models]"
    for variable in provider.keys:
        if not key:
            key, source = (environment.get(variable) or "").strip(), f"{variable} in {environment.file}"
    if provider.keys and not key:
        raise NotReady(
            f"The model {model.provider}:{model.name} needs a key. Add {provider.keys[0]}=... to {environment.file}."
        )
    if not (key.isascii() and key.isprintable()):
        raise NotReady(f"The key of {model.provider}:{model.name} holds characters that no key has. Correct {source}.")
    return key or None, source


def _url(model: Model, provider: Provider, environment: Environment) -> str | None:
    usual = provider.url_variable and environment.get(provider.url_variable)
    url = (environment.expand(model.base_url or "") or usual or provider.default_url or "").strip()
    if (url or provider.needs_url) and not url.lower().startswith(("http://", "https://")):
        raise NotReady(
            f"The model {model.provider}:{model.name} needs a base_url under [models] that starts with http:// or "
            'https://, such as "http://127.0.0.1:8080/v1".'
        )
    return url or None


def lacking(name: str, data_dir: Path | None = None) -> str | None:
    """What must be installed, or signed in to, before this provider can be used."""
    provider = PROVIDERS[name]
    # find_spec raises for a dotted name whose parent is absent.
    if not (find_spec(provider.sdk.partition(".")[0]) and find_spec(provider.sdk)):
        return (
            f"The provider '{name}' needs the extra 'pydantic-ai-slim[{provider.extra}]'. Install it in Watchbill's "
            "environment (`uv tool install --with`, `pipx inject` or `pip install`), then run `watchbill stop`."
        )
    if provider.program and not shutil.which(provider.program):
        return f"The provider '{name}' needs the program `{provider.program}` on PATH. Install it and sign in to it."
    if name == "openai-chatgpt" and data_dir and not (data_dir / CHATGPT_TOKENS).exists():
        return "Nobody has signed in to ChatGPT. Run `watchbill login chatgpt`."
    return None


def missing(model: Model, environment: Environment, data_dir: Path | None = None) -> str | None:
    """Why this model cannot be used, as far as that can be told without calling it."""
    try:
        resolve(model, environment)
    except NotReady as error:
        return str(error)
    return lacking(model.provider, data_dir)


def found(environment: Environment) -> list[str]:
    """References to the models that this machine has a key or a program for, best first."""
    return [
        f"{name}:{provider.suggested}"
        for name, provider in PROVIDERS.items()
        if provider.suggested
        and (any(map(environment.get, provider.keys)) if provider.keys else shutil.which(provider.program or name))
        and not lacking(name)
    ]

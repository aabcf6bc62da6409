"""Whether a model's provider has what it needs here. Cheap to ask: nothing here imports a provider's SDK."""

import shutil
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from scheduler.config.environment import Environment
from scheduler.config.providers import PROVIDERS, Provider
from scheduler.config.secrets import note_sign_in
from scheduler.config.settings import Model
from scheduler.errors import NotReady

CHATGPT_TOKENS = "chatgpt.json"


@dataclass(frozen=True, slots=True)
class Access:
    """A model with every variable looked up. Equal values share one client."""

    provider: str
    name: str
    url: str | None = field(repr=False)
    key: str | None = field(repr=False)
    key_source: str  # where a person goes to correct the key
    option: str | None

    def __str__(self) -> str:
        return f"{self.provider}:{self.name}"


def chatgpt_sign_in(data_dir: Path) -> str:
    """The stored JSON, whose tokens are secrets from now on. Empty if there is none."""
    try:
        stored = (data_dir / CHATGPT_TOKENS).read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
    note_sign_in(CHATGPT_TOKENS, stored)
    return stored


def resolve(model: Model, environment: Environment) -> Access:
    provider = PROVIDERS[model.provider]
    key, source = _key(model, provider, environment)
    option = environment.get(provider.option[1]) if provider.option else None
    return Access(model.provider, model.name, _url(model, provider, environment), key, source, option)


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

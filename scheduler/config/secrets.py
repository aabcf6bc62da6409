"""Removes secrets from text as it enters, and mends what the stores and CEL cannot hold."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import Self
from urllib.parse import quote, quote_plus, unquote

from pydantic import JsonValue

from scheduler.config.automation import Automation
from scheduler.config.cautions import automation_texts, settings_texts
from scheduler.config.environment import Environment, references
from scheduler.config.providers import PROVIDERS
from scheduler.config.settings import Settings
from scheduler.errors import NotReady

REDACTED = "[redacted]"

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_SECRET_KEY = re.compile(
    r"^channels\.|^connectors\.[^.]+\.headers\.(?!(?i:accept|content-type|user-agent|x-mcp-toolsets|x-mcp-tools)$)"
    r"|\.(api_key|database_url|heartbeat_url|webhook\.secret)$"
)
_CREDENTIAL = re.compile(r"(?i)^(?:bearer|basic|token) +(\S+)$|://[^/:@]*:([^/@]+)@|\bpassword=([^\s&]+)")
# What people give to a server that wants no key, and what a header that is only a switch holds.
_PLACEHOLDERS = frozenset({"dummy", "empty", "false", "none", "ollama", "true", "unused"})
_LONG = 8  # a shorter secret could be part of an ordinary word, so it is removed only where it stands alone
_SHORTEST = 4
_ISSUED = re.compile(r'"(?:(?:access|refresh|id)_token|client_secret)":\s*"([^"]{8,})"')
_MOST_ISSUED = 8  # of one sign-in: its newest tokens, and those before them, which may still be valid

# Tokens are renewed in the middle of runs, so every Scrubber of the process looks here.
_sign_ins: dict[str, tuple[str, ...]] = {}


def note_sign_in(name: str, stored: str) -> None:
    """Treat the tokens in a sign-in's stored JSON as secrets from now on."""
    known = dict.fromkeys((*_ISSUED.findall(stored), *_sign_ins.get(name, ())))
    _sign_ins[name] = tuple(known)[:_MOST_ISSUED]


class Scrubber:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        kept = {secret.strip() for secret in secrets if _counts(secret)}
        # Longest first, so that a secret that holds another goes whole.
        forms = sorted({form for secret in kept for form in _forms(_mend(secret))}, key=lambda form: (-len(form), form))
        self._long = [form for form in forms if len(form) >= _LONG]
        self._short = [(form, _alone(form)) for form in forms if len(form) < _LONG]

    @classmethod
    def of(
        cls,
        environment: Environment,
        settings: Settings | None,
        automations: Mapping[str, Automation] | Iterable[Automation],
    ) -> Self:
        texts = _texts(settings, automations.values() if isinstance(automations, Mapping) else automations)
        names = {*environment.saved, *(name for _, text in texts for name in references(text))}
        names.update(name for provider in PROVIDERS.values() for name in provider.keys)
        # Both values of a name: the one in .env is still a secret while the environment overrides it.
        values = (
            source.get(name, "")
            for name in filter(_SECRET_NAME.search, names)
            for source in (environment.inherited, environment.saved)
        )
        secrets = [value for value in values if len(value) >= _LONG]
        for key, text in texts:
            with suppress(NotReady):
                secrets += _secrets_in(key, environment.expand(text))
        return cls(secrets)

    def __call__(self, text: str) -> str:
        text = _mend(text)
        for form in chain(self._long, *_sign_ins.values()):
            text = text.replace(form, REDACTED)
        for form, alone in self._short:
            if form in text:
                text = alone.sub(REDACTED, text)
        return text

    def value(self, value: JsonValue) -> JsonValue:
        if isinstance(value, str):
            return self(value)
        if isinstance(value, dict):
            return {self(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        return value


def written_out(settings: Settings, automations: Iterable[Automation]) -> list[str]:
    """The keys that hold a secret itself instead of a `${NAME}`. It is stored as a part of its definition."""
    literal = ((key, text) for key, text in _texts(settings, automations) if not any(references(text)))
    return list(dict.fromkeys(key for key, text in literal if any(map(_counts, _secrets_in(key, text)))))


def _texts(settings: Settings | None, automations: Iterable[Automation]) -> list[tuple[str, str]]:
    own = ((f"automations.{each.name}.{key}", text) for each in automations for key, text in automation_texts(each))
    return [(key, text) for key, text in (*(settings_texts(settings) if settings else ()), *own) if text]


def _secrets_in(key: str, value: str) -> Iterator[str]:
    """The value if its key makes it a secret, and any credential inside it: a bearer token, or a URL's password."""
    # A pasted mcpServers entry often has its token written out in `env`.
    if _SECRET_KEY.search(key) or (len(value) >= _LONG and _SECRET_NAME.search(key.partition(".env.")[2])):
        yield value
    for found in _CREDENTIAL.finditer(value):
        credential = found[1] or found[2] or found[3]
        if len(credential) >= _LONG and credential != "postgres":  # or the word would go from every message
            yield from (credential, unquote(credential))


def _counts(secret: str) -> bool:
    return len(secret.strip()) >= _SHORTEST and secret.strip().lower() not in _PLACEHOLDERS


def _forms(secret: str) -> set[str]:
    escaped = json.dumps(secret)[1:-1]
    in_json = {escaped, escaped.replace("/", "\\/"), json.dumps(secret, ensure_ascii=False)[1:-1]}
    return {secret, *in_json, quote(secret), quote(secret, safe=""), quote_plus(secret)}


def _alone(form: str) -> re.Pattern[str]:
    # The look-behind comes second, since a pattern that starts with plain text is searched for much faster.
    return re.compile(rf"{re.escape(form)}(?<![^\W_].{{{len(form)}}})(?![^\W_])", re.DOTALL)


def _mend(text: str) -> str:
    """SQLite and CEL refuse a lone surrogate, and PostgreSQL refuses NUL."""
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.replace("\0", "\ufffd")

"""Removes secrets from text as it enters, and mends what the stores and CEL cannot hold."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Self
from urllib.parse import quote, quote_plus, unquote

from pydantic import JsonValue

from scheduler.config.automation import Automation
from scheduler.config.cautions import variable_texts
from scheduler.config.environment import Environment, references
from scheduler.config.providers import PROVIDERS
from scheduler.config.settings import Settings
from scheduler.errors import NotReady

REDACTED = "[redacted]"

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_SECRET_KEY = re.compile(r"^channels\.|^connectors\.[^.]+\.headers\.|\.(api_key|database_url|heartbeat_url)$")
_PUBLIC_HEADER = re.compile(r"(?i)\.headers\.(accept|content-type|user-agent)$")
_CREDENTIAL = re.compile(r"(?i)^(?:bearer|basic|token) +(\S+)$|://[^/:@]*:([^/@]+)@|\bpassword=([^\s&]+)")
# What people give to a server that wants no key, and what a header that is only a switch holds.
_PLACEHOLDERS = frozenset({"dummy", "empty", "false", "none", "ollama", "true", "unused"})
_LONG = 8  # a shorter secret could be part of an ordinary word, so it is removed only where it stands alone
_SHORTEST = 4


class Scrubber:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        kept = {
            text for text in map(str.strip, secrets) if len(text) >= _SHORTEST and text.lower() not in _PLACEHOLDERS
        }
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
        defined = list(automations.values() if isinstance(automations, Mapping) else automations)
        texts = [(key, text) for key, text in (variable_texts(settings) if settings else ()) if text]
        declared = [text for key, text in texts if _SECRET_KEY.search(key) and not _PUBLIC_HEADER.search(key)]
        declared += [each.webhook.secret for each in defined if each.webhook and each.webhook.secret]

        # A pasted mcpServers entry often has its token written out in `env`.
        tables = [each.env for each in defined]
        tables += [connector.env for connector in settings.connectors.values()] if settings else []
        passed = [text for table in tables for name, text in table.items() if _SECRET_NAME.search(name)]

        written = [*declared, *(text for _, text in texts), *(text for table in tables for text in table.values())]
        names = {*environment.saved, *(name for text in written for name in references(text))}
        names.update(name for provider in PROVIDERS.values() for name in provider.keys)
        # Both values of a name: the one in .env is still a secret while the environment overrides it.
        values = (
            source.get(name, "")
            for name in filter(_SECRET_NAME.search, names)
            for source in (environment.inherited, environment.saved)
        )
        by_name = (value for value in (*values, *_expanded(passed, environment)) if len(value) >= _LONG)
        return cls([*by_name, *_expanded(declared, environment)])

    def __call__(self, text: str) -> str:
        text = _mend(text)
        for form in self._long:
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


def _expanded(declared: Iterable[str], environment: Environment) -> Iterator[str]:
    """Each value, and the credential inside it: a bearer token, or a URL's password."""
    for text in declared:
        with suppress(NotReady):
            yield (value := environment.expand(text))
            for found in _CREDENTIAL.finditer(value):
                credential = found[1] or found[2] or found[3]
                if len(credential) >= _LONG and credential != "postgres":  # or the word would go from every message
                    yield from (credential, unquote(credential))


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

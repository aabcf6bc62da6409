"""Where `${NAME}` comes from: the process's environment, else `.env` beside the configuration."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from io import StringIO
from pathlib import Path
from typing import Self

from scheduler.config.files import Files, Unreadable
from scheduler.errors import NotReady

# `${env:NAME}` and `${NAME:-fallback}` are what pasted mcpServers entries use. `$${` is a literal `${`.
_REFERENCE = re.compile(r"\$\$\{|\$\{(?:env:)?(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?::-(?P<fallback>[^}]*))?\}")


def references(text: str) -> Iterator[str]:
    return (found["name"] for found in _REFERENCE.finditer(text) if found["name"])


@dataclass(frozen=True, slots=True)
class Environment:
    file: Path
    inherited: Mapping[str, str] = field(default_factory=dict, repr=False)
    saved: Mapping[str, str] = field(default_factory=dict, repr=False)  # in the file
    mistakes: tuple[str, ...] = ()

    @classmethod
    def read(cls, config_path: Path | str, files: Files | None = None) -> Self:
        file = Path(config_path).absolute().with_name(".env")
        inherited = dict(os.environ)
        try:
            text = (files or Files(file.parent)).text(file)
        except Unreadable as error:
            # A virtual environment is often a folder of this name.
            return cls(file, inherited, mistakes=(str(error),) if file.is_file() else ())

        from dotenv.parser import parse_stream

        saved: dict[str, str] = {}
        so_far = cls(file, inherited, saved)
        mistakes = []
        for key, value, (source, first_line), failed in parse_stream(StringIO(text)):
            if key and value is not None and not failed and key.isprintable():
                saved[key] = _REFERENCE.sub(lambda found: so_far._value(found) or found[0], value)
            elif key or failed:
                # The line itself may hold a secret, so it is not quoted.
                line = first_line + source[: -len(source.lstrip())].count("\n")
                mistakes.append(f"Line {line} cannot be read. Write it as NAME=value, and close any quotes.")
        return cls(file, inherited, saved, tuple(mistakes))

    def get(self, name: str) -> str | None:
        """An empty value counts as unset, so that a key left blank is never used as a key."""
        return self.inherited.get(name) or self.saved.get(name) or None

    def expand(self, text: str) -> str:
        return _REFERENCE.sub(self._required, text)

    def _value(self, found: re.Match[str]) -> str | None:
        return (self.get(found["name"]) or found["fallback"]) if found["name"] else "${"

    def _required(self, found: re.Match[str]) -> str:
        if (value := self._value(found)) is None:
            raise NotReady(f"The variable {found['name']} is not set. Add {found['name']}=... to {self.file}.")
        return value

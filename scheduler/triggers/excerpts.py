"""The part of a body that a condition can reach. CEL copies all it is given, and nothing else runs meanwhile."""

import re
from collections.abc import Sequence
from functools import lru_cache

from pydantic import JsonValue

_MENTION = re.compile(r"\bbody\b((?:\.\w+)*)(\s*\()?")
Path = tuple[str, ...]


def excerpt(body: JsonValue, condition: str) -> JsonValue:
    """Errs towards more: whatever follows a plain `body.a.b` keeps all of b, and a bare `body` keeps everything."""
    return _keep(body, _paths(condition))


@lru_cache(maxsize=4096)
def _paths(condition: str) -> tuple[Path, ...]:
    """A last name that is called is a method, not a key."""
    return tuple(tuple(names.split(".")[1 : -1 if call else None]) for names, call in _MENTION.findall(condition))


def _keep(value: JsonValue, paths: Sequence[Path]) -> JsonValue:
    if not isinstance(value, dict) or () in paths:
        return value
    keys = {path[0] for path in paths if path[0] in value}
    return {key: _keep(value[key], [path[1:] for path in paths if path[0] == key]) for key in keys}

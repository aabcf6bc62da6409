"""Conditions (CEL) and paths (JMESPath). Each library is imported when it is first needed."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, cast

from pydantic import JsonValue

if TYPE_CHECKING:
    from cel import Program
    from jmespath.parser import ParsedResult

MAX_SOURCE_LENGTH = 4000
# Nothing else runs while CEL does. It copies every value that it is given; map and filter do so again for each item.
MAX_VALUES = 250_000
MAX_COPIES = 3_000_000

# CEL reports these among a program's variables: the names that a macro binds, and the names of types.
_BOUND = re.compile(r"\.\s*(?:all|exists|exists_one|existsOne|map|filter)\s*\(\s*(\w+)")
_MAPS = re.compile(r"\.\s*(?:map|filter)\s*\(")
_TYPES = frozenset({"bool", "bytes", "double", "int", "list", "map", "null_type", "optional", "string", "type", "uint"})
_BUILT_IN = re.compile(r"size|contains|startsWith|endsWith|matches|timestamp|duration|dyn|get[A-Z]\w+")
_EXTENSIONS = ("indexOf", "join", "lowerAscii", "max", "min", "replace", "split", "substring", "trim", "upperAscii")


class ConditionError(ValueError):
    """A condition or a path cannot be read, or cannot be evaluated on this value."""


@dataclass(frozen=True, slots=True)
class Condition:
    source: str
    variables: frozenset[str]
    _program: "Program" = field(repr=False, compare=False)
    _extensions: dict[str, object] = field(repr=False, compare=False)

    @staticmethod
    @lru_cache(maxsize=4096)
    def parse(source: str, over: tuple[str, ...] | None = None) -> "Condition":
        """With `over`, a condition that names any other variable is refused."""
        import cel

        _check_length(source)
        try:
            program = cel.compile(source)
        except ValueError as error:
            raise ConditionError(
                f"{source!r} is not a CEL condition: {_gist(error)}. Compare with ==, and combine with && and ||."
            ) from None
        named = frozenset(name for name in program.variables() if name.isidentifier())
        variables = named - _TYPES - set(_BOUND.findall(source))
        if over is not None and (unknown := sorted(variables - set(over))):
            raise ConditionError(
                f"The condition names '{unknown[0]}', but knows only {', '.join(over)}. "
                f"Write {over[0]}.{unknown[0]} for a field, or put text in quotes."
            )
        return Condition(source, variables, program, _extensions(program))

    def holds(self, **variables: object) -> bool:
        self._check_size(variables)
        try:
            result = self._program.execute(variables | self._extensions)
        except Exception as error:  # the library raises a different built-in error for each kind of failure
            cause = f"there is no field {error}" if isinstance(error, KeyError) else _gist(error)
            cure = " Test with has(...) for a field that may be missing." if isinstance(error, KeyError) else ""
            raise ConditionError(f"The condition {self.source!r} cannot be evaluated: {cause}.{cure}") from None
        if not isinstance(result, bool):
            raise ConditionError(f"The condition {self.source!r} gives neither true nor false. Add a comparison.")
        return result

    def _check_size(self, variables: dict[str, object]) -> None:
        size = longest = 0
        containers: list[dict[str, object] | list[object]] = [variables]
        for container in containers:
            size, longest = size + len(container), max(longest, len(container))
            if size > MAX_VALUES:
                raise ConditionError(
                    f"The condition {self.source!r} reaches more values than the limit of {MAX_VALUES:,}. "
                    "Name a smaller part."
                )
            values = container.values() if isinstance(container, dict) else container
            containers += [value for value in values if isinstance(value, (dict, list))]
        if longest * size > MAX_COPIES and _MAPS.search(self.source):
            raise ConditionError(
                f"The condition {self.source!r} uses map or filter on {longest:,} items among {size:,} values, and the "
                f"limit is {MAX_COPIES:,} for the two multiplied. Use exists or all, which have no such limit."
            )


@dataclass(frozen=True, slots=True)
class JsonPath:
    source: str
    _parsed: "ParsedResult" = field(repr=False, compare=False)

    @staticmethod
    @lru_cache(maxsize=4096)
    def parse(source: str) -> "JsonPath":
        import jmespath

        _check_length(source)
        try:
            return JsonPath(source, jmespath.compile(source))
        except (ValueError, RecursionError):
            raise ConditionError(
                f"{source!r} is not a JMESPath path. Write it like issue.labels[0].name, "
                'with double quotes around a key that has other characters than letters, digits and _: "x-id".'
            ) from None

    def find(self, value: JsonValue) -> JsonValue:
        """What is at the path, or None if nothing is."""
        try:
            return cast(JsonValue, self._parsed.search(value))
        except (ValueError, TypeError, RecursionError) as error:
            raise ConditionError(f"The path {self.source!r} cannot be followed: {_gist(error)}.") from None


def _extensions(program: "Program") -> dict[str, object]:
    """The functions that it calls beyond CEL's own. A misspelt one would otherwise fail on every value."""
    from cel.stdlib import STDLIB_FUNCTIONS

    called = [name for name in program.functions() if name.isidentifier() and name not in _TYPES]
    for name in called:
        if name not in _EXTENSIONS and not _BUILT_IN.fullmatch(name):
            raise ConditionError(
                f"There is no function '{name}'. Use one of: has, size, contains, startsWith, endsWith, matches, "
                f"{', '.join(_EXTENSIONS)}."
            )
    return {name: STDLIB_FUNCTIONS[name] for name in called if name in _EXTENSIONS}


def _check_length(source: str) -> None:
    if len(source) > MAX_SOURCE_LENGTH:
        raise ConditionError(f"The expression is longer than the limit of {MAX_SOURCE_LENGTH} characters. Shorten it.")


def _gist(error: Exception) -> str:
    """Libraries quote the whole expression or value, which may be megabytes."""
    return str(error).rpartition("ERROR: <input>:")[2].partition("\n")[0].partition(" expecting ")[0][:200].rstrip(".:")

"""What every kind of tool has in common."""

from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import JsonValue

from scheduler.config.values import Effect

MAX_RESULT_BYTES = 20_000_000

Arguments = Mapping[str, JsonValue]


@dataclass(frozen=True, slots=True, eq=False)
class Tool:
    name: str  # as users write it: git.git_log
    description: str
    schema: Mapping[str, JsonValue]
    effect: Effect


@dataclass(frozen=True, slots=True)
class Result:
    text: str
    failed: bool = False

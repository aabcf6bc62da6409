"""A built-in tool is a function of its step's transaction, so it acts exactly once."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from scheduler.config.automation import Agent, Automation
from scheduler.config.settings import Settings
from scheduler.config.values import Effect
from scheduler.errors import Refusal
from scheduler.tools.tool import Arguments, Tool
from storage.database import Tx
from storage.runs import Run


class Parameters(BaseModel):
    """The arguments of a built-in tool. Keep them flat, and describe each in few words: every request pays for it."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


@dataclass(frozen=True, slots=True)
class Scope:
    """On whose behalf a built-in tool acts."""

    run: Run
    automation: Automation
    agent: Agent
    settings: Settings


P = TypeVar("P", bound=Parameters)


@dataclass(frozen=True)
class Builtin(Generic[P]):
    """The docstring of `act` describes the tool to the model.

    A read gets a read-only transaction. To say no, `act` raises Forbidden (the call is blocked) or another Refusal (it
    failed), and nothing that it wrote is kept.
    """

    name: str
    effect: Effect
    parameters: type[P]
    act: Callable[[Tx, Scope, P], str]
    observed: Callable[[Tx, Scope, P], bool] | None = None  # whether what this call touches is observe-only

    @cached_property
    def tool(self) -> Tool:
        schema = self.parameters.model_json_schema()
        for titled in (schema, *schema["properties"].values()):
            titled.pop("title", None)
        return Tool(self.name, " ".join(inspect.cleandoc(self.act.__doc__ or "").split()), schema, self.effect)

    def parse(self, arguments: Arguments) -> P:
        try:
            return self.parameters.model_validate(arguments)
        except ValidationError as error:
            mistakes = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            raise Refusal("; ".join(mistakes)) from error


AnyBuiltin = Builtin[Any]

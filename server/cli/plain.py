"""typer checks each value with pydantic, whose import takes longer than the rest of a query. Most need no check."""

from functools import partial
from typing import TYPE_CHECKING, Any, get_type_hints

from typer.core import TyperArgument, TyperOption

if TYPE_CHECKING:
    from typer._click import Command, Context


def take_plain_values(command: "Command", ctx: "Context") -> None:
    """Defaults, text and numbers in range are taken as they are. All else, and so every mistake, is left to typer."""
    types = get_type_hints(command.callback) if command.callback else {}
    for param in command.get_params(ctx):
        if isinstance(param, TyperArgument | TyperOption):
            param.process_value = partial(_process, param, types.get(param.name))  # type: ignore[method-assign]


def _process(param: TyperArgument | TyperOption, kind: object, ctx: "Context", value: Any) -> Any:
    if kind is int and isinstance(value, str) and _is_in_range(param, value):
        value = int(value)
    elif not _is_ready(param, kind, value):
        return type(param).process_value(param, ctx, value)
    return param.callback(ctx, param, value) if param.callback else value


def _is_ready(param: TyperArgument | TyperOption, kind: object, value: object) -> bool:
    if value is None:
        return not param.required
    return kind in (str, str | None) or (kind is int and value is param.default)


def _is_in_range(param: TyperArgument | TyperOption, text: str) -> bool:
    return text.isdecimal() and len(text) < 10 and (param.min or 0) <= int(text) <= (param.max or int(text))

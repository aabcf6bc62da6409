"""The types of the file's keys. Each takes the forms that people write, and says what it wants when it cannot."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, WithJsonSchema
from pydantic_core import to_jsonable_python

from scheduler.config.values import fixed_word, parse_duration

T = TypeVar("T")

NAME = r"[A-Za-z0-9_-]{1,100}"


class Table(BaseModel):
    # Deferred, so that a command pays only for the models that it uses.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, serialize_by_alias=True)


class Stored(Table):
    """A table that the database keeps, to be used after the file has changed or broken."""

    def dump(self) -> str:
        return self.model_dump_json()

    @classmethod
    def restore(cls, dumped: str) -> Self:
        return cls.model_validate_json(dumped, extra="ignore")


def obeys(rule: Callable[[Any], object]) -> AfterValidator:
    """Keeps a value as it is written, once `rule` has taken it without a ValueError."""

    def check(value: object) -> object:
        rule(value)
        return value

    return AfterValidator(check)


def check_name(name: str) -> None:
    if not re.fullmatch(NAME, name):
        raise ValueError(f"{name!r} cannot be a name. Use up to 100 letters (a to z), digits, - and _.")


def _check_filled(text: str) -> None:
    if not text.strip():
        raise ValueError("It is blank. Fill it in, or remove the key.")


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else (value,)


def _as_text(value: object) -> object:
    # Not a float, since 3.10 would become "3.1".
    return str(value).lower() if isinstance(value, int) else value


def _as_number(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("It must be a number, not true or false.")
    return value


def _as_seconds(value: object) -> float:
    return parse_duration(str(value))


def _as_seconds_or_forever(value: object) -> float | None:
    if value is None or fixed_word(str(value)) == "forever":
        return None
    try:
        return _as_seconds(value)
    except ValueError as error:
        raise ValueError(f'{error} For no limit, write "forever".') from None


def _by_key(table: dict[str, T]) -> dict[str, T]:
    return dict(sorted(table.items()))


_TEXT = WithJsonSchema({"type": "string"})

Name = Annotated[str, obeys(check_name)]
Text = Annotated[str, obeys(_check_filled)]
Trimmed = Annotated[Text, AfterValidator(str.strip)]
Scalar = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | int | bool)]
Count = Annotated[int, Field(gt=0, lt=2**53), BeforeValidator(_as_number)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_as_number)]
Duration = Annotated[float, BeforeValidator(_as_seconds), _TEXT]
DurationOrForever = Annotated[float | None, BeforeValidator(_as_seconds_or_forever), _TEXT]
Json = Annotated[JsonValue, BeforeValidator(to_jsonable_python), WithJsonSchema({})]  # TOML has dates; JSON has not
Many = Annotated[tuple[T, ...], BeforeValidator(_as_list)]
# Sorted, so that the order of the keys does not change a definition's hash.
ByName = Annotated[dict[str, T], AfterValidator(_by_key)]

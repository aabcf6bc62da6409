"""What a row of the tool table is made of, and how it is described to a client."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, is_dataclass
from functools import cached_property
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, model_validator
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from scheduler.config.settings import Settings
from scheduler.config.values import Effect
from scheduler.service.caller import Caller
from scheduler.service.core import Core
from scheduler.service.lookup import MAX_PAGE
from scheduler.service.runs import Progress

JsonObject = dict[str, JsonValue]

_JSON_TYPES: dict[object, str] = {
    dict: "object",
    NoneType: "null",
    list: "array",
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
}


def _as_text(value: object) -> object:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


Text = Annotated[str, BeforeValidator(_as_text)]  # some clients parse a string that looks like JSON before they send it
Limit = Annotated[int, Field(ge=1), AfterValidator(lambda limit: min(limit, MAX_PAGE))]


class Arguments(BaseModel):
    """Takes numbers and booleans as strings, and null or "" for an omitted value, as clients send them."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: JsonObject) -> JsonObject:
        return {name: value for name, value in given.items() if value not in (None, "") or name not in cls.model_fields}


@dataclass(frozen=True, slots=True)
class Call:
    core: Core
    caller: Caller
    progress: Progress | None = None


@dataclass(frozen=True)
class Tool:
    name: str
    title: str
    description: str
    arguments: type[Arguments]
    returns: type
    handler: Callable[[Call, Any], Awaitable[JsonObject]]
    effect: Effect = Effect.READ
    idempotent: bool = True
    open_world: bool = False
    offered: Callable[[Settings], bool] = lambda settings: True

    @cached_property
    def input_schema(self) -> JsonSchemaValue:
        return self.arguments.model_json_schema(schema_generator=_Flat)

    @cached_property
    def listing(self) -> JsonObject:
        return {
            "name": self.name,
            "title": self.title,
            "description": self.description,
            "inputSchema": self.input_schema,
            "outputSchema": _schema_of(self.returns),
            "annotations": {
                "title": self.title,
                "readOnlyHint": self.effect is Effect.READ,
                "destructiveHint": self.effect is Effect.DESTRUCTIVE,
                "idempotentHint": self.idempotent,
                "openWorldHint": self.open_world,
            },
        }


class _Flat(GenerateJsonSchema):
    """Every chat pays for each byte of an input schema, and some models refuse `anyOf`."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return super().default_schema(schema) if schema.get("default") else self.generate_inner(schema["schema"])

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        return {"type": "integer"}  # a bound is told to whoever passes it

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        return {key: value for key, value in super().model_schema(schema).items() if key != "title"}

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value


def _schema_of(kind: Any) -> JsonSchemaValue:
    """The shape of a view. Each part has one type and no `$ref`, which is all that the strictest clients take."""
    origin = get_origin(kind)
    if origin in (Union, UnionType):
        return {"anyOf": [_schema_of(each) for each in get_args(kind)]}
    if kind is JsonValue:
        return {"anyOf": [{"type": name} for name in _JSON_TYPES.values()]}
    if origin in (list, tuple):
        return {"type": "array", "items": _schema_of(get_args(kind)[0])}
    if is_dataclass(kind):
        return {"type": "object", "properties": {name: _schema_of(of) for name, of in get_type_hints(kind).items()}}
    return {"type": _JSON_TYPES[origin or kind]}

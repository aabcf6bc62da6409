"""JSON Schema for webhook payloads. The library is imported on first use, and is never allowed to fetch anything."""

import json
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from pydantic import JsonValue

if TYPE_CHECKING:
    from jsonschema.exceptions import SchemaError, ValidationError
    from jsonschema.protocols import Validator
    from referencing._core import Resolver, Resource

_MISTAKES_WEIGHED = 10
_LONGEST_MESSAGE = 300


@dataclass(frozen=True, slots=True)
class PayloadSchema:
    _validator: "Validator"

    @staticmethod
    @lru_cache(maxsize=1024)
    def parse(text: str) -> "PayloadSchema":
        """Raises ValueError for a schema that could not judge every payload."""
        from jsonschema.exceptions import SchemaError
        from jsonschema.validators import Draft202012Validator, validator_for
        from referencing import Registry
        from referencing.jsonschema import DRAFT202012

        schema = json.loads(text)
        if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
            raise ValueError('It is not a JSON Schema. Write a table, such as { type = "object" }.')
        dialect = validator_for(schema, default=Draft202012Validator)
        try:
            dialect.check_schema(schema)
        except SchemaError as error:
            raise ValueError(f"It is not a valid JSON Schema. {_describe(error)} Correct that part.") from None
        registry: Registry[Any] = Registry()
        resource = DRAFT202012.detect(schema).create_resource(schema)
        _check_references(resource, registry.resolver_with_root(resource))
        return PayloadSchema(dialect(schema, registry=registry))

    def mistake(self, body: JsonValue) -> str | None:
        from jsonschema.exceptions import best_match
        from referencing.exceptions import Unresolvable

        try:
            error = best_match(islice(self._validator.iter_errors(body), _MISTAKES_WEIGHED))
        except (RecursionError, Unresolvable):
            return "At $: the schema has a $ref that leads nowhere, or round in a circle."
        return None if error is None else _describe(error)


def complaint(error: "ValidationError | SchemaError") -> str:
    """A long message loses its middle: jsonschema quotes the whole value first, and gives the rule last."""
    message, half = error.message, _LONGEST_MESSAGE // 2
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:half]} ... {message[-half:]}"


def _describe(error: "ValidationError | SchemaError") -> str:
    return f"At {error.json_path}: {complaint(error)}."


def _check_references(resource: "Resource[Any]", resolver: "Resolver[Any]") -> None:
    from referencing.exceptions import Unresolvable

    if isinstance(resource.contents, dict) and isinstance(reference := resource.contents.get("$ref"), str):
        try:
            resolver.lookup(reference)
        except Unresolvable:
            raise ValueError(
                f"The $ref '{reference}' is not within the schema, and is never fetched. Copy what it names into $defs."
            ) from None
    for part in resource.subresources():
        _check_references(part, resolver.in_subresource(part))

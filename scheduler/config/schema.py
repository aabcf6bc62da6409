"""The file's JSON Schema, for editors: `python -m scheduler.config.schema > docs/config.schema.json`."""

import json
import re

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from scheduler.config.entries import AutomationEntry, Inheritable, ProjectEntry, ServerEntry
from scheduler.config.fields import Table
from scheduler.config.settings import Assistant, Connector, Model


class Watchbill(Table):
    """Watchbill's configuration. `watchbill check` also checks what a schema cannot."""

    server: ServerEntry | None = None
    defaults: Inheritable | None = None
    models: dict[str, Model] | None = None
    connectors: dict[str, Connector] | None = None
    channels: dict[str, str] | None = None
    projects: dict[str, ProjectEntry] | None = None
    assistant: Assistant | None = None
    automations: dict[str, AutomationEntry] | None = None


class _AsWritten(GenerateJsonSchema):
    """Describes what a file may hold, which is more than the values that it is read into."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])  # TOML has no null

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return {key: value for key, value in super().default_schema(schema).items() if value is not None}

    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        several = super().tuple_schema(schema)
        return {"anyOf": [several, several["items"]]}

    def enum_schema(self, schema: core_schema.EnumSchema) -> JsonSchemaValue:
        words = [str(member) for member in schema["members"]]
        any_case = re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", "|".join(words))
        return {"type": "string", "anyOf": [{"enum": words}, {"pattern": f"^({any_case.replace('_', '[-_ ]')})$"}]}


def file_schema() -> JsonSchemaValue:
    return {"$schema": _AsWritten.schema_dialect, **Watchbill.model_json_schema(schema_generator=_AsWritten)}


if __name__ == "__main__":
    print(json.dumps(file_schema(), indent=2))

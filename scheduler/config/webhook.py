"""A webhook's definition, and what it says about a payload. `check` and real deliveries share these answers."""

import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Literal

from pydantic import Field, JsonValue

from scheduler.conditions import Condition, ConditionError, JsonPath
from scheduler.config.fields import Table, Trimmed
from scheduler.config.payload_schema import PayloadSchema
from scheduler.config.values import Word


class Sender(Word):
    GITHUB = "github"
    GITLAB = "gitlab"
    SLACK = "slack"
    STRIPE = "stripe"
    LINEAR = "linear"
    SENTRY = "sentry"
    PAGERDUTY = "pagerduty"
    SHOPIFY = "shopify"
    STANDARD = "standard"


class Encoding(Word):
    HEX = "hex"
    BASE64 = "base64"


class CustomSignature(Table):
    """An HMAC-SHA256 of the body, in a header of the sender's choosing."""

    header: Trimmed
    prefix: str = ""
    encoding: Encoding = Encoding.HEX


class Payload(Word):
    FULL = "full"
    FIELDS = "fields"
    NONE = "none"


class Question(Table):
    question: str
    choices: tuple[str, ...] = ("yes", "no")
    pass_if: tuple[str, ...] = ("yes",)  # spelt as in `choices`


class Webhook(Table):
    signature: Sender | CustomSignature | None = None
    secret: str | None = Field(default=None, repr=False)
    events: tuple[str, ...] = ()
    when: str | None = None
    dedupe: str | None = None
    payload: Payload = Payload.FULL
    fields: tuple[str, ...] = ()
    json_schema: JsonValue = Field(default=None, alias="schema")  # pydantic has taken the name `schema`
    example: JsonValue = None
    filter: tuple[Question, ...] = ()

    def admits(self, body: JsonValue, headers: Mapping[str, str], event: str | None) -> bool:
        """Whether `when` holds. Raises ConditionError if it cannot be evaluated."""
        return self.when is None or Condition.parse(self.when).holds(body=body, headers=dict(headers), event=event)

    def mistake(self, body: JsonValue) -> str | None:
        """How the body breaks the schema, starting with the path."""
        return None if self.json_schema is None else PayloadSchema.parse(self._schema_text).mistake(body)

    def cut(self, body: JsonValue) -> JsonValue:
        """What a run is given. Fields are keyed by their paths, and one that is missing is there as null."""
        if self.payload is Payload.FIELDS:
            return {path: find(path, body) for path in self.fields}
        return body if self.payload is Payload.FULL else None

    def described(self) -> dict[str, JsonValue]:
        """What an assistant may know of it."""
        return self.model_dump(mode="json", exclude={"signature", "secret", "dedupe"})

    def example_mistakes(self) -> Iterator[tuple[Literal["schema", "when", "fields"], str]]:
        """Each key that the example does not satisfy, and how."""
        if self.example is None:
            return
        if mistake := self.mistake(self.example):
            yield "schema", mistake
        if self.when:
            condition = Condition.parse(self.when)
            try:
                if not condition.holds(body=self.example):
                    yield "when", "The condition is false for it."
            except ConditionError as error:
                # An example has no headers or event, so a condition that needs them is not judged.
                if not condition.variables & {"headers", "event"}:
                    yield "when", str(error)
        filled = _without_nulls(self.example)
        for path in self.fields:
            if find(path, self.example) is None and find(path, filled) in (None, []):
                yield "fields", f"It has nothing at '{path}'."

    @cached_property
    def _schema_text(self) -> str:
        return json.dumps(self.json_schema)


def find(path: str, body: JsonValue) -> JsonValue:
    try:
        return JsonPath.parse(path).find(body)
    except ConditionError:  # such as length() of something that this payload lacks
        return None


def _without_nulls(value: JsonValue) -> JsonValue:
    """A path gives null both for what is missing and for what is there as null. This tells them apart."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return "" if value is None else value

"""Reads a delivery's body: JSON, a form, or a form whose one field, `payload`, holds JSON."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn
from urllib.parse import parse_qs

from pydantic import JsonValue
from pydantic_core import PydanticSerializationError, to_json

from scheduler.config.secrets import Scrubber
from scheduler.errors import Refusal

MAX_BYTES = 5_000_000
MAX_DEPTH = 100
MAX_FIELDS = 10_000
FORM = "application/x-www-form-urlencoded"
# `curl -d` calls everything a form, JSON included.
_FORM_LIKE = re.compile(rb'[^{\["=]{1,1000}(?:\[[^="]{0,1000})?=')


class Unreadable(Refusal):
    """It is neither JSON nor a form."""


class TooDeep(Unreadable):
    def __init__(self) -> None:
        super().__init__(f"The JSON is nested deeper than the limit of {MAX_DEPTH} levels. Send something flatter.")


class TooLarge(Refusal):
    def __init__(self) -> None:
        super().__init__(f"The body is larger than the limit of {MAX_BYTES // 10**6} MB. Send less, or a link to it.")


@dataclass(frozen=True, slots=True)
class Body:
    """A payload that is free of secrets, as a value and as compact JSON."""

    value: JsonValue
    text: str


def read(raw: bytes, content_type: str, scrub: Scrubber) -> Body:
    """An empty body, as from a bare POST, is an empty object."""
    if not (content_type.lower().startswith(FORM) and _FORM_LIKE.match(raw)):
        return read_json(raw or b"{}", scrub)
    try:
        fields = parse_qs(raw.decode(), keep_blank_values=True, errors="strict", max_num_fields=MAX_FIELDS)
    except ValueError:
        raise Unreadable(f"The form cannot be read. Send it in UTF-8, with {MAX_FIELDS:,} fields at most.") from None
    if fields.keys() == {"payload"}:
        return read_json(fields["payload"][0].encode(), scrub)
    return _clean({name: values[0] if len(values) == 1 else [*values] for name, values in fields.items()}, scrub)


def read_json(source: bytes, scrub: Scrubber) -> Body:
    try:
        value = json.loads(source, parse_constant=_refuse_constant)
        if source.count(b"{") + source.count(b"[") > MAX_DEPTH:
            _check_depth(value)
        return _clean(value, scrub)
    except RecursionError:
        raise TooDeep from None
    except ValueError as error:
        raise Unreadable(f"The body is not JSON ({error}). Send JSON in UTF-8, or a form as {FORM}.") from None


def dump(value: JsonValue) -> str:
    return to_json(value, inf_nan_mode="null").decode()


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")


def _clean(value: JsonValue, scrub: Scrubber) -> Body:
    """One search of the whole text spares nearly every payload the slow walk through its strings."""
    with suppress(PydanticSerializationError):  # a lone surrogate
        text = dump(value)
        if scrub(text) == text and "\\u0000" not in text:
            return Body(value, text)
    value = scrub.value(value)
    return Body(value, dump(value))


def _check_depth(value: JsonValue) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            item
            for container in level
            for item in (container.values() if isinstance(container, dict) else container)
            if isinstance(item, (dict, list))
        ]
        if not level:
            return
    raise TooDeep

"""Reads the items in a scan's output: JSON, JSON Lines, or one JSON document after another."""

import json
import re
from collections.abc import Iterator
from typing import cast

from pydantic import JsonValue

from scheduler.conditions import JsonPath
from scheduler.config.secrets import Scrubber

_BLANK = re.compile(r"[\s\ufeff]*")  # `cat` leaves each file's byte-order mark in
_FIELDS = re.compile(r"\w+(\.\w+)*")
# The hook is Python, so other threads get their turns while one large document is parsed.
_decode = json.JSONDecoder(object_hook=lambda value: value, parse_constant=lambda _: None).raw_decode


class BadScan(Exception):
    """The output cannot be taken for the source's findings."""


def read(printed: str, path: str, scrub: Scrubber) -> Iterator[JsonValue]:
    """Each item, free of secrets. Raises BadScan, which it may do after many good items."""
    try:
        yield from map(scrub.value, _items(printed, path))
    except json.JSONDecodeError as error:
        # Secrets are removed before the cut, which could leave a part of one.
        start = max(printed.rfind("\n", 0, error.pos) + 1, error.pos - 10_000)
        line = scrub(printed[start : error.pos + 10_000]).partition("\n")[0].strip()
        quoted = f", in {line[:80]!r}" if line and error.colno < 10_000 else ""
        raise BadScan(
            f"The output is not JSON or JSON Lines ({error.msg} at line {error.lineno:,}, column {error.colno:,}"
            f"{quoted}). Print only JSON, and anything else to standard error."
        ) from None
    except RecursionError:
        raise BadScan("The output is nested too deeply. Print flatter items.") from None
    except ValueError as error:
        raise BadScan(f"The output cannot be read. {scrub(str(error))}") from None


def is_list(printed: str, was_list: bool) -> bool:
    """No lines are an empty scan; but a command that prints lists would print [], so its silence is a fault."""
    start = _skip(printed, 0)
    if was_list and start == len(printed):
        raise BadScan("The command printed nothing, where it last printed a list. For no items, print [].")
    return printed.startswith("[", start)


def _skip(text: str, position: int) -> int:
    blank = _BLANK.match(text, position)
    return blank.end() if blank else position


def _items(text: str, path: str) -> Iterator[JsonValue]:
    """Where the path allows it, only one item is in memory at a time."""
    if path != "@" and not _FIELDS.fullmatch(path):
        yield from _at_path(text, JsonPath.parse(path))
        return
    cursor = _Cursor(text)
    if path != "@" and not cursor.next():
        raise _no_list(path)
    while cursor.next():
        if path != "@":
            yield from _within(cursor, path.split("."), path)
        elif cursor.next() == "[":
            yield from (cursor.value() for _ in cursor.members("]"))
        else:
            yield cursor.value()


class _Cursor:
    def __init__(self, text: str) -> None:
        self._text, self._position = text, 0

    def next(self) -> str:
        """The next character that is not blank, or "" at the end."""
        self._position = _skip(self._text, self._position)
        return self._text[self._position : self._position + 1]

    def value(self) -> JsonValue:
        value, self._position = _decode(self._text, _skip(self._text, self._position))
        return cast(JsonValue, value)

    def take(self, *expected: str) -> str:
        if (found := self.next()) not in expected:
            raise json.JSONDecodeError(f"Expecting {' or '.join(map(repr, expected))}", self._text, self._position)
        self._position += 1
        return found

    def members(self, closing: str) -> Iterator[None]:
        """Enter the list or object that comes next, and stop before each of its members."""
        self.take("[", "{")
        if self.next() == closing:
            self.take(closing)
            return
        yield
        while self.take(",", closing) == ",":
            yield


def _within(cursor: _Cursor, fields: list[str], path: str) -> Iterator[JsonValue]:
    if cursor.next() != ("{" if fields else "["):
        cursor.value()  # what is not even JSON is reported as that
        raise _no_list(path)
    if not fields:
        yield from (cursor.value() for _ in cursor.members("]"))
        return
    found = False
    for _ in cursor.members("}"):
        name = cursor.value()
        cursor.take(":")
        if name == fields[0]:
            found = True
            yield from _within(cursor, fields[1:], path)
        else:
            cursor.value()
    if not found:
        raise _no_list(path)


def _at_path(text: str, path: JsonPath) -> Iterator[JsonValue]:
    """The path leads to a list in each document, such as an API's pages; or else in the list of the lines."""
    cursor, documents = _Cursor(text), list[JsonValue]()
    while cursor.next():
        documents.append(cursor.value())
    found = [path.find(document) for document in documents]
    lists = [each for each in found if isinstance(each, list)]
    if not lists and isinstance(lines := path.find(documents), list) and (lines or len(documents) > 1):
        yield from lines
    elif lists and len(lists) == len(found):
        yield from (item for each in lists for item in each)
    else:
        raise _no_list(path.source)


def _no_list(path: str) -> BadScan:
    return BadScan(f"There is no list at {path!r} in the output. Correct the command, or scan.items.")

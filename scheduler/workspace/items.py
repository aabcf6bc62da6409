"""Reads the items in a scan's output: JSON, JSON Lines, or one JSON document after another."""

import json
import re
from collections.abc import Iterator

from pydantic import JsonValue

from scheduler.conditions import JsonPath
from scheduler.config.secrets import Scrubber

_BLANK = re.compile(r"[\s\ufeff]*")  # `cat` leaves each file's byte-order mark in
# The hook is Python, so other threads get their turns while one large document is parsed.
_decode = json.JSONDecoder(object_hook=lambda value: value, parse_constant=lambda _: None).raw_decode


class BadScan(Exception):
    """The output cannot be taken for the source's findings."""


def read(printed: str, path: str, scrub: Scrubber) -> Iterator[JsonValue]:
    """Each item, free of secrets. Raises BadScan, which it may do after many good items."""
    try:
        yield from map(scrub.value, _streamed(printed) if path == "@" else _at_path(printed, JsonPath.parse(path)))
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


def _skip(text: str, position: int) -> int:
    blank = _BLANK.match(text, position)
    return blank.end() if blank else position


def _streamed(text: str) -> Iterator[JsonValue]:
    """Each document, or each element of one that is a list, so that only one item is in memory at a time."""
    position = 0
    while (position := _skip(text, position)) < len(text):
        if text[position] != "[":
            item, position = _decode(text, position)
            yield item
            continue
        position = _skip(text, position + 1)
        more = not text.startswith("]", position)
        while more:
            item, position = _decode(text, position)
            yield item
            position = _skip(text, position)
            if more := text.startswith(",", position):
                position = _skip(text, position + 1)
            elif not text.startswith("]", position):
                raise json.JSONDecodeError("Expecting ',' or ']'", text, position)
        position += 1


def _at_path(text: str, path: JsonPath) -> Iterator[JsonValue]:
    """The path leads to a list in each document, such as an API's pages; or else in the list of the lines."""
    documents: list[JsonValue] = []
    position = 0
    while (position := _skip(text, position)) < len(text):
        document, position = _decode(text, position)
        documents.append(document)
    found = [path.find(document) for document in documents]
    lists = [each for each in found if isinstance(each, list)]
    if not lists and isinstance(lines := path.find(documents), list) and (lines or len(documents) > 1):
        yield from lines
    elif lists and len(lists) == len(found):
        yield from (item for each in lists for item in each)
    else:
        raise BadScan(f"There is no list at {path.source!r} in the output. Correct the command, or scan.items.")

"""Keeping a reply under 20,000 tokens, in any script, without knowing the reader's tokenizer."""

from collections.abc import Awaitable, Callable
from itertools import islice
from string import ascii_lowercase
from typing import Any

from pydantic_core import to_json, to_jsonable_python

from server.assistant.tool import JsonObject

ROOM = 9_500  # tokens for each of a reply's two forms, since some clients show the model both
HEAD_ROOM = 2_500  # for all of a run or an issue but its output, steps or comments
PART_ROOM = 700  # the least that one step or comment is cut to
CUT = " [cut]"
_CHEAP = (ascii_lowercase + ' ",:_').encode()


def tokens(value: object) -> int:
    """No token is shorter than a byte. Only small English letters, and what JSON puts between them, count for less."""
    encoded = to_json(value)
    dear = len(encoded.translate(None, _CHEAP))
    return dear + (len(encoded) - dear + 2) // 3


def beginning(text: str, room: int) -> str:
    """As much of the text as fits."""
    text = text[: room * 3]
    while text and (cost := tokens(text)) > room:
        text = text[: len(text) * room // cost]
    return text


def shortened(value: JsonObject, room: int) -> JsonObject:
    """The object as it is if it fits, else with its longest parts cut and marked."""
    short, longest = value, room * 3
    while tokens(short) > room and longest >= 16:
        short = {name: _clip(part, longest, longest.bit_length() - 4) for name, part in value.items()}
        longest = longest * 2 // 3
    return short


def _clip(value: Any, longest: int, depth: int) -> Any:
    if isinstance(value, str):
        return value if len(value) <= longest else value[:longest] + CUT
    if not isinstance(value, list | dict):
        return value
    if depth == 0:
        return {CUT.strip(): None} if isinstance(value, dict) else []
    most = max(longest // 8, 12)
    if isinstance(value, list):
        parts = [_clip(part, longest, depth - 1) for part in value[:most]]
        # A mark of another type than its neighbours would break the output schema.
        return parts + [{CUT.strip(): None} if isinstance(value[0], dict) else CUT.strip() for _ in value[most:][:1]]
    kept = {name[:longest]: _clip(part, longest, depth - 1) for name, part in islice(value.items(), most)}
    return kept | ({CUT.strip(): None} if len(value) > most else {})


async def page(
    fetch: Callable[[int], Awaitable[object]],
    items: str,
    limit: int,
    shorten: Callable[[JsonObject, int], JsonObject] = shortened,
) -> JsonObject:
    """A page that fits. It is fetched again with fewer items if need be, so that its cursor skips none."""
    while True:
        reply = to_jsonable_python(await fetch(limit))
        count, cost = len(reply[items]), tokens(reply)
        if cost <= ROOM or count <= 1:
            break
        limit = max(1, count * ROOM // cost)
    if cost > ROOM:
        reply[items] = [shorten(item, ROOM - 200) for item in reply[items]]
    return dict(reply)

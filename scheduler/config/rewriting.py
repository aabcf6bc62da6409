"""The text of the file with one automation changed. What is not changed keeps its form and its comments."""

import re
import tomllib
from collections.abc import Mapping, MutableMapping, Sequence
from contextlib import suppress
from typing import Any, TypeGuard

import tomlkit
from pydantic import JsonValue
from pydantic_core import to_jsonable_python
from tomlkit.items import AoT, Array, InlineTable, Item, String, Table

from scheduler.config.layout import Header, attach, detach, relist, split
from scheduler.errors import Refusal

Keys = Mapping[str, JsonValue]
Editable = MutableMapping[str, Any]

_BY_HAND = "The file's layout prevents a safe edit. Give the automation a header of its own, or edit by hand."
_OWN_HEADER = ("schedule", "webhook", "scan", "crew")
_LISTS_OF_TABLES = (("crew",), ("webhook", "filter"))


def rewrite(old: str, name: str, wanted: Keys | None) -> str:
    """`wanted` is all the automation's keys, or None to remove it."""
    expected = _content(old)
    present = expected["automations"].pop(name, None)
    if present == wanted:
        return old
    try:
        new = _rewrite(old, name, present, wanted)
        actual = _content(new)
    except (LookupError, tomllib.TOMLDecodeError, tomlkit.exceptions.TOMLKitError) as error:
        raise Refusal(_BY_HAND) from error
    # TOML has many ways to lay a table out. Whichever this file uses, nothing else may come out different.
    if actual["automations"].pop(name, None) != wanted or actual != expected:
        raise Refusal(_BY_HAND)
    return new


def _content(text: str) -> Editable:
    content: Editable = to_jsonable_python({"automations": {}} | tomllib.loads(text))
    return content


def _rewrite(old: str, name: str, present: object, wanted: Keys | None) -> str:
    bare, comments = detach(old if old.endswith("\n") else f"{old}\n")
    before, own, after = split(bare, name)
    if not own and not (present is None and "[automations." in before):  # it is written inline, or with dotted keys
        before, own = "", bare
    document = tomlkit.parse(own)
    tables = document.setdefault("automations", tomlkit.table(is_super_table=True))
    if wanted is None:
        del tables[name]
    else:
        if not isinstance(tables.get(name), dict):
            tables[name] = tomlkit.inline_table() if isinstance(tables, InlineTable) else tomlkit.table()
        _update(tables[name], wanted)
        for path in _LISTS_OF_TABLES:
            comments = _follow(comments, (name, *path), _origins(_list_at(present, path), _list_at(wanted, path)))
    new = attach(before + tomlkit.dumps(document) + after, comments)
    # An empty file would be taken for a broken edit, and the last automation would never go.
    return new if tomllib.loads(new) else f"{new}[automations]\n"


def _update(target: Editable, wanted: Keys) -> None:
    """Touch only what differs, so that each untouched line keeps its form and its comment."""
    for key in [key for key in target if key not in wanted]:
        del target[key]
    for key, value in wanted.items():
        present = target.get(key)
        if key in target and _same(_plain(present), value):
            continue
        if isinstance(present, dict) and isinstance(value, dict) and value:
            _update(present, value)
        elif isinstance(present, AoT) and isinstance(value, list) and _are_tables(value):
            _update_tables(present, value)
        elif isinstance(present, Array) and isinstance(value, list) and value:
            target[key] = _updated_array(present, value)
        elif _is_long_text(value):
            target[key] = _long_text(value, present.as_string() if isinstance(present, String) else "")
        else:
            target[key] = _item(value, headed=isinstance(target, Table) and key in _OWN_HEADER)


def _update_tables(tables: AoT, wanted: Sequence[Any]) -> None:
    former = list(tables)
    origins = _origins(_plain(tables), wanted)
    del tables[:]
    for origin, keys in zip(origins, wanted, strict=True):
        table = tomlkit.table() if origin is None else former[origin]
        _update(table, keys)
        tables.append(table)


def _updated_array(array: Array, wanted: Sequence[JsonValue]) -> Array:
    former = [tomlkit.item(each) for each in array]
    text, spellings, items = array.as_string(), [item.as_string() for item in former], []
    for origin, value in zip(_origins(_plain(array), wanted), wanted, strict=True):
        item = tomlkit.item(_item(value)) if origin is None else former[origin]
        if isinstance(item, InlineTable) and isinstance(value, dict):
            _update(item, value)
        items.append((origin, item.as_string()))
    return tomlkit.array(relist(text, spellings, items))


def _origins(present: Sequence[object], wanted: Sequence[object]) -> list[int | None]:
    """Which of the present items each wanted one is: its equal or its namesake, else the most alike that is left."""
    likeness = [
        (-_likeness(old, new), abs(was - place), place, was)
        for was, old in enumerate(present)
        for place, new in enumerate(wanted)
    ]
    origins: list[int | None] = [None] * len(wanted)
    for score, _, place, was in sorted(likeness):
        if score and origins[place] is None and was not in origins:
            origins[place] = was
    return origins


def _likeness(old: object, new: object) -> int:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return _same(old, new)
    return sum(100 if key in ("name", "question") else 1 for key in old if old[key] == new.get(key))


def _follow(comments: Mapping[Header, str], path: Sequence[str], origins: list[int | None]) -> dict[Header, str]:
    """The comments above the headers of a list of tables go where their tables go."""

    def moved(text: str, place: int) -> Header:
        if re.sub(r"""[\s"']""", "", text) != f"[[automations.{'.'.join(path)}]]":
            return text, place
        return text, origins.index(place) if place in origins else -1 - place

    return {moved(*header): lines for header, lines in comments.items()}


def _list_at(table: object, path: Sequence[str]) -> Sequence[object]:
    for key in path:
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, list) else []


def _item(value: JsonValue, headed: bool = False) -> object:
    if isinstance(value, dict):
        table = tomlkit.table() if headed else tomlkit.inline_table()
        table.update({key: _item(item) for key, item in value.items()})
        return table
    if isinstance(value, list):
        tables = headed and _are_tables(value)
        items: Any = tomlkit.aot() if tables else tomlkit.array()
        for item in value:
            items.append(_item(item, tables))
        return items
    if _is_long_text(value):
        return _long_text(value)
    if value is None:
        raise Refusal("TOML has no null. Leave the value out, or give a schema or an example as JSON text.")
    return value


def _is_long_text(value: JsonValue) -> TypeGuard[str]:
    return isinstance(value, str) and "\n" in value and "\r" not in value


def _long_text(text: str, former: str = "") -> Item:
    """Starts on a line of its own. It keeps the `former` value's literal quotes, in which a script needs no escapes."""
    if former.startswith("'"):
        literal = f"'''\n{text}'''"
        with suppress(tomllib.TOMLDecodeError):
            if tomllib.loads(f"text = {literal}") == {"text": text}:
                return tomlkit.value(literal)
    escaped = tomlkit.string(text, multiline=True).as_string().removeprefix('"""')
    return tomlkit.value('"""' + "\n" * (not escaped.startswith("\n")) + escaped)


def _are_tables(items: Sequence[object]) -> bool:
    return bool(items) and all(isinstance(item, dict) for item in items)


def _same(present: object, wanted: object) -> bool:
    return present == wanted and isinstance(present, bool) == isinstance(wanted, bool)


def _plain(value: object) -> Any:
    return to_jsonable_python(value.unwrap() if isinstance(value, Item) else value)

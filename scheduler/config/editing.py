"""Changes one automation in the file, leaving the rest of it, and every comment, as the owner wrote it."""

import fcntl
import os
import shutil
import tempfile
import tomllib
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import JsonValue
from pydantic_core import to_jsonable_python
from tomlkit.items import InlineTable, Item, Table

from scheduler.config.files import Files, digest_of, read_bytes, text_of
from scheduler.config.layout import attach, detach, split
from scheduler.config.loading import Loaded, load
from scheduler.config.problems import Problem
from scheduler.config.values import nearest
from scheduler.errors import NotFound, Refusal

Keys = Mapping[str, JsonValue]
Editable = MutableMapping[str, Any]

_BY_HAND = "The file's layout prevents a safe edit. Give the automation a header of its own, or edit by hand."
_OWN_HEADER = ("schedule", "webhook", "scan")


class Invalid(Refusal):
    def __init__(self, problems: list[Problem]) -> None:
        super().__init__("\n".join(f"{problem.key}: {problem.message}".removeprefix(": ") for problem in problems))
        self.problems = tuple(problems)


class Stale(Refusal):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} has changed since it was read, so nothing was saved. Reload, and make the edit again."
        )


def read_table(path: Path, name: str) -> tuple[dict[str, JsonValue], str]:
    """An automation's keys as written, and the digest to hand back when saving them."""
    files = Files(path.absolute().parent)
    with _refusing(path):
        tables = _automations(tomllib.loads(files.text(path.name)))
    if not isinstance(tables.get(name), dict):
        raise _not_found(name, tables)
    return to_jsonable_python(tables[name]), files.digests[files.locate(path.name)]


def save_automation(path: Path, name: str, table: Keys, digest: str | None, create: bool = False) -> Loaded:
    """Make the automation's keys exactly `table`. With no digest, the edit applies to whatever the file holds now."""
    return _edit(path, name, _without_unset(table), digest, create)


def remove_automation(path: Path, name: str, digest: str | None) -> Loaded:
    return _edit(path, name, None, digest, create=False)


def _edit(path: Path, name: str, wanted: Keys | None, digest: str | None, create: bool) -> Loaded:
    target = path.resolve()  # so that a symbolic link stays one
    with _refusing(path), _locked(target.parent):
        content = read_bytes(target)
        if digest not in (None, digest_of(content)):
            raise Stale(path)
        old = text_of(content)
        before = load(path, text=old)
        if not before.readable:
            raise Invalid(list(before.problems))
        names = {*before.automations, *before.broken}
        if create and name in names:
            raise Refusal(f"There is already an automation '{name}'. Choose another name.")
        new = _rewrite(old, name, wanted, create)
        _check_only_change(old, new, name, wanted)
        new = "\ufeff" * content.startswith(BOM_UTF8) + (new.replace("\n", "\r\n") if b"\r\n" in content else new)
        after = load(path, text=new)
        known = set(before.problems)
        if problems := [each for each in after.problems if each.automation == name or each not in known]:
            raise Invalid(problems)
        replace_file(target, content, new.encode())
    return after


def _rewrite(old: str, name: str, wanted: Keys | None, create: bool) -> str:
    bare, comments = detach(old if old.endswith("\n") else f"{old}\n")
    before, own, after = split(bare, name)
    if not own and not (create and "[automations." in before):  # it is written inline, or with dotted keys
        before, own = "", bare
    document = tomlkit.parse(own)
    tables = document.setdefault("automations", tomlkit.table(is_super_table=True))
    if not create and name not in tables:
        raise _not_found(name, tables)
    if wanted is None:
        del tables[name]
    else:
        if not isinstance(tables.get(name), dict):
            tables[name] = tomlkit.inline_table() if isinstance(tables, InlineTable) else tomlkit.table()
        _update(tables[name], wanted)
    new = attach(before + tomlkit.dumps(document) + after, comments)
    # An empty file would be taken for a broken edit, and the last automation would never go.
    return new if tomllib.loads(new) else f"{new}[automations]\n"


def _check_only_change(old: str, new: str, name: str, wanted: Keys | None) -> None:
    """TOML has many ways to lay a table out. Whichever this file uses, nothing else may come out different."""
    expected, actual = (to_jsonable_python({"automations": {}} | tomllib.loads(text)) for text in (old, new))
    expected["automations"].pop(name, None)
    if actual["automations"].pop(name, None) != wanted or actual != expected:
        raise Refusal(_BY_HAND)


def _update(target: Editable, wanted: Keys) -> None:
    """Touch only what differs, so that each untouched line keeps its form and its comment."""
    for key in [key for key in target if key not in wanted]:
        del target[key]
    for key, value in wanted.items():
        present = target.get(key)
        if isinstance(present, dict) and isinstance(value, dict) and value:
            _update(present, value)
        elif key not in target or _plain(present) != value:
            target[key] = _item(value, headed=isinstance(target, Table) and key in (*_OWN_HEADER, "crew"))


def _item(value: JsonValue, headed: bool = False) -> object:
    if isinstance(value, dict):
        table = tomlkit.table() if headed else tomlkit.inline_table()
        table.update({key: _item(item) for key, item in value.items()})
        return table
    if isinstance(value, list):
        tables = headed and bool(value) and all(isinstance(item, dict) for item in value)
        items: Any = tomlkit.aot() if tables else tomlkit.array()
        for item in value:
            items.append(_item(item, tables))
        return items
    if isinstance(value, str) and "\n" in value and "\r" not in value:
        return tomlkit.string(value, multiline=True)
    if value is None:
        raise Refusal("TOML has no null. Leave the value out, or give a schema or an example as JSON text.")
    return value


def _plain(value: object) -> object:
    return to_jsonable_python(value.unwrap() if isinstance(value, Item) else value)


def _without_unset(table: Keys) -> dict[str, JsonValue]:
    """A form gives None for a key that is left empty."""
    return {
        key: _without_unset(value) if isinstance(value, dict) and key not in ("schema", "example") else value
        for key, value in to_jsonable_python(table).items()
        if value is not None
    }


def _automations(document: Mapping[str, object]) -> Mapping[str, object]:
    tables = document.get("automations")
    return tables if isinstance(tables, dict) else {}


def _not_found(name: str, tables: Mapping[str, object]) -> NotFound:
    return NotFound(f"The file has no automation '{name}'.{nearest(name, tables)}")


@contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except (LookupError, tomlkit.exceptions.TOMLKitError) as error:
        raise Refusal(_BY_HAND) from error
    except (OSError, ValueError) as error:
        raise Refusal(f"{path} cannot be edited: {str(error).rstrip('.')}. Nothing was changed.") from error


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keeps two of our own edits apart. The folder is locked, since the file is about to be replaced."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_file(target: Path, old: bytes, new: bytes) -> None:
    """Write all of `new` or nothing, and only if the file still holds `old`."""
    descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
    spare = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(new)
            file.flush()
            os.fsync(descriptor)
        shutil.copymode(target, spare)
        if read_bytes(target) != old:  # a person's editor takes no lock
            raise Stale(target)
        spare.replace(target)
    finally:
        spare.unlink(missing_ok=True)

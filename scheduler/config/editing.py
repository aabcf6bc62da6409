"""Changes one automation in the file, leaving the rest of it, and every comment, as the owner wrote it."""

import fcntl
import os
import shutil
import tempfile
import tomllib
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pydantic import JsonValue
from pydantic_core import to_jsonable_python

from scheduler.config.files import Files, digest_of, read_bytes, text_of
from scheduler.config.loading import Loaded, load
from scheduler.config.problems import Problem
from scheduler.config.values import nearest
from scheduler.errors import NotFound, Refusal

Keys = Mapping[str, JsonValue]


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


def save_automation(
    path: Path, name: str, table: Keys, digest: str | None, create: bool = False, copy: Path | None = None
) -> Loaded:
    """Make the automation's keys exactly `table`. With no digest, the edit applies to whatever the file holds now.

    The file as it was is first kept at `copy`.
    """
    return _edit(path, name, _without_unset(table), digest, create, copy)


def remove_automation(path: Path, name: str, digest: str | None) -> Loaded:
    return _edit(path, name, None, digest, create=False, copy=None)


def _edit(path: Path, name: str, wanted: Keys | None, digest: str | None, create: bool, copy: Path | None) -> Loaded:
    from scheduler.config.rewriting import rewrite  # tomlkit, which most daemons never need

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
        if not create and name not in (tables := _automations(tomllib.loads(old))):
            raise _not_found(name, tables)
        new = rewrite(old, name, wanted)
        is_same = new == old
        new = "\ufeff" * content.startswith(BOM_UTF8) + (new.replace("\n", "\r\n") if b"\r\n" in content else new)
        after = load(path, text=new)
        known = set(before.problems)
        if problems := [each for each in after.problems if each.automation == name or each not in known]:
            raise Invalid(problems)
        if is_same:
            return load(path)
        if copy:
            _keep(content, copy)
        replace_file(target, content, new.encode())
    return after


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


def _keep(content: bytes, copy: Path) -> None:
    copy.parent.mkdir(mode=0o700, exist_ok=True)
    with copy.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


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

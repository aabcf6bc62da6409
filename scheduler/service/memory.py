"""A project's memory and brief, for people."""

import re
from dataclasses import dataclass

from scheduler.config.values import nearest
from scheduler.errors import NotFound, Refusal
from scheduler.service import lookup
from scheduler.service.caller import Caller
from scheduler.service.core import Core
from scheduler.service.views import iso
from scheduler.workspace import board, memory
from scheduler.workspace import brief as briefs
from scheduler.workspace.brief import Part
from scheduler.workspace.memory import Writer
from storage import memory as stored
from storage import runs
from storage.database import Tx
from storage.memory import Kind, Memory

DEFAULT = "default"


@dataclass(frozen=True, slots=True)
class MemoryView:
    id: int
    project: str
    kind: str
    text: str
    author: str
    run_id: str | None
    created_at: str
    forgotten_at: str | None
    forgotten_by: str | None
    forgotten_in: str | None  # a run


@dataclass(frozen=True, slots=True)
class MemoryPage:
    entries: list[MemoryView]
    next_cursor: str | None


@dataclass(frozen=True, slots=True)
class VersionView:
    version: int
    created_at: str


@dataclass(frozen=True, slots=True)
class BriefView:
    project: str
    version: int
    created_at: str | None
    text: str
    parts: tuple[Part, ...]


async def page(
    core: Core,
    caller: Caller,
    project: str = DEFAULT,
    kind: str | None = None,
    query: str | None = None,
    forgotten: bool = False,
    limit: int = 20,
    cursor: str | None = None,
) -> MemoryPage:
    """The newest first. All of `query` must occur. With `forgotten`, the entries that can be restored."""
    caller.require_person("read memory")
    size, wanted = lookup.page_size(limit), board.word(Kind, kind) if kind else None
    words, before = board.search_words(query), lookup.position(cursor)

    def read(tx: Tx) -> list[Memory]:
        if not stored.count(tx, project):  # a project that has left the configuration keeps its memory
            _require(core, project)
        return stored.page(tx, project, size + 1, kind=wanted, wanted=words, forgotten=forgotten, before=before)

    found = await core.store.read(read)
    return MemoryPage([_view(each) for each in found[:size]], str(found[size - 1].id) if len(found) > size else None)


async def add(core: Core, caller: Caller, text: str, project: str = DEFAULT, kind: str = Kind.DIRECTIVE) -> MemoryView:
    """A directive becomes part of the instructions of every agent of the project."""
    caller.require_admin("change memory")
    _require(core, project)
    wanted = board.word(Kind, kind)
    return _view(await core.store.write(memory.remember, project, wanted, core.scrub(text), Writer(caller.name)))


async def forget(core: Core, caller: Caller, ids: list[int | str]) -> list[MemoryView]:
    """All of them or none."""
    caller.require_admin("change memory")
    writer = Writer(caller.name)
    return await core.store.write(lambda tx: [_view(memory.forget(tx, _find(tx, each), writer)) for each in ids])


async def restore(core: Core, caller: Caller, ids: list[int | str]) -> list[MemoryView]:
    """All of them or none. A run's id, such as r42, stands for all that the run forgot or replaced."""
    caller.require_admin("change memory")

    def write(tx: Tx) -> list[MemoryView]:
        entries = [entry for each in ids for entry in _removed(tx, str(each))]
        # Of several overviews the earliest is restored last, and so stays: it is the one from before the run.
        return [_view(memory.restore(tx, entry, Writer(caller.name))) for entry in reversed(entries)][::-1]

    return await core.store.write(write)


async def brief(core: Core, caller: Caller, project: str = DEFAULT, version: int | None = None) -> BriefView:
    """The whole brief as it stands, or an earlier version. An agent reads only the parts that it is granted."""
    caller.require_person("read the brief")
    _require(core, project)
    if version is None:
        found = await core.store.read(briefs.current, project)
        if found.at is None:
            found = await core.store.write(briefs.keep, project, found)
    elif 0 < version < 2**31 and (earlier := await core.store.read(briefs.stored, project, version)):
        found = earlier
    else:
        raise NotFound(f"The brief of {project} has no version {version}. `watchbill brief --versions` shows them.")
    return BriefView(project, found.version, iso(found.at), briefs.as_text(found.parts), found.parts)


async def versions(core: Core, caller: Caller, project: str = DEFAULT) -> list[VersionView]:
    """Of the brief, the newest first."""
    caller.require_person("read the brief")
    _require(core, project)
    return [VersionView(version, iso(at)) for version, at in await core.store.read(stored.brief_versions, project)]


def _require(core: Core, project: str) -> None:
    if project not in (known := core.settings.projects):
        hint = nearest(project[:40], known) or f" There are: {', '.join(known)}."
        raise NotFound(f"There is no project {project[:40]!r}.{hint}")


def _find(tx: Tx, entry: int | str) -> Memory:
    digits = re.fullmatch(r"\s*#?([0-9]{1,9})\s*", str(entry))
    if digits and (found := stored.get(tx, int(digits[1]))):
        return found
    raise NotFound(f"Memory has no entry {str(entry)[:40]!r}. `watchbill memory list` shows their ids.")


def _removed(tx: Tx, name: str) -> list[Memory]:
    run_id = lookup.number(name) if name.strip().lower().startswith("r") else None
    if run_id is None:
        return [_find(tx, name)]
    if found := stored.forgotten_in(tx, run_id):
        return found
    raise Refusal(f"Nothing that {runs.label(run_id)} removed is still forgotten.")


def _view(entry: Memory) -> MemoryView:
    return MemoryView(
        id=entry.id,
        project=entry.project,
        kind=entry.kind,
        text=entry.text,
        author=entry.author,
        run_id=runs.label(entry.run) if entry.run else None,
        created_at=iso(entry.created_at),
        forgotten_at=iso(entry.forgotten_at),
        forgotten_by=entry.forgotten_by,
        forgotten_in=runs.label(entry.forgotten_in) if entry.forgotten_in else None,
    )

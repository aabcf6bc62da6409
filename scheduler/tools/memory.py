"""The `memory` toolset: what the agents of a project keep from run to run."""

from typing import Annotated, Literal

from pydantic import Field

from scheduler.config.values import Effect
from scheduler.errors import NotFound
from scheduler.tools.builtin import AnyBuiltin, Builtin, Parameters, Scope
from scheduler.tools.pages import PAGE
from scheduler.workspace import memory
from scheduler.workspace.board import search_words
from scheduler.workspace.memory import Writer
from storage import memory as stored
from storage.database import Tx
from storage.memory import Kind, Memory

LISTED = 200
ROOM = PAGE - 100  # so that the way to the next entries is on the first page

Id = Annotated[int, Field(ge=1, lt=2**31)]
KindWord = Literal["note", "decision", "glossary", "overview"]


class Search(Parameters):
    query: str = Field("", max_length=1_000, description="A word or two that must all occur. Empty lists everything.")
    kind: Literal["any", KindWord] = "any"
    before: int = Field(0, ge=0, lt=2**31, description="Only entries with a lower id.")


class Entry(Parameters):
    text: str
    kind: KindWord = Field("note", description="A project has one overview, so a new one replaces the last.")
    replaces: list[Id] = Field([], max_length=200, description="Entries that this corrects or merges.")


class Entries(Parameters):
    ids: list[Id] = Field(min_length=1, max_length=200)


def _search(tx: Tx, scope: Scope, search: Search) -> str:
    """Search or list the project's memory, the newest first."""
    found = stored.page(
        tx,
        scope.automation.project,
        LISTED + 1,
        kind=None if search.kind == "any" else search.kind,
        wanted=search_words(search.query.strip(" *")),
        before=search.before or None,
    )
    room, lines = ROOM, list[str]()
    for entry in found:
        line = memory.listed([memory.headline(entry)])
        if (room := room - len(line) - 1) < 0 or len(lines) == LISTED:
            return "\n".join([*lines, f"There are more: call again with before={entry.id + 1}."])
        lines.append(line)
    return "\n".join(lines) or "No entry matches."


def _remember(tx: Tx, scope: Scope, entry: Entry) -> str:
    """Keep one short fact for later runs: a note, a decision and its reason, or what a term means."""
    replaced = _find(tx, scope, entry.replaces)
    kept = memory.remember(tx, scope.automation.project, Kind(entry.kind), entry.text, _writer(scope), replaced)
    return f"Remembered as entry {kept.id}."


def _forget(tx: Tx, scope: Scope, wanted: Entries) -> str:
    """Forget entries that are wrong or no longer matter."""
    forgotten = [memory.forget(tx, entry, _writer(scope)) for entry in _find(tx, scope, wanted.ids)]
    return f"Forgot {', '.join(str(entry.id) for entry in forgotten)}."


def _find(tx: Tx, scope: Scope, ids: list[int]) -> list[Memory]:
    found = []
    for number in dict.fromkeys(ids):
        entry = stored.get(tx, number)
        if entry is None or entry.project != scope.automation.project:
            raise NotFound(f"This project's memory has no entry {number}.")
        found.append(entry)
    return found


def _writer(scope: Scope) -> Writer:
    return Writer(scope.agent.name, scope.run.id, scope.automation.dream)


TOOLS: tuple[AnyBuiltin, ...] = (
    Builtin("memory.search", Effect.READ, Search, _search),
    Builtin("memory.remember", Effect.WRITE, Entry, _remember),
    Builtin("memory.forget", Effect.WRITE, Entries, _forget),
)

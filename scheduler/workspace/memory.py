"""The rules of memory, whoever is asking: a person or an agent."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from scheduler.errors import Forbidden, Refusal
from storage import memory
from storage.database import Tx
from storage.memory import Kind, Memory

MAX_TEXT = 4_000
MAX_ENTRIES = 10_000
MAX_DIRECTIVES = 8_000  # characters in all, so that no directive is ever left out of an agent's instructions


@dataclass(frozen=True, slots=True)
class Writer:
    name: str
    run: int | None = None  # None for a person
    dreaming: bool = False


def remember(tx: Tx, project: str, kind: Kind, text: str, writer: Writer, replaces: Sequence[Memory] = ()) -> Memory:
    """What is remembered already stays one entry."""
    text = text.strip()
    if not text:
        raise Refusal("There is nothing to remember: the text is empty.")
    if len(text) > MAX_TEXT:
        raise Refusal(f"The text has {len(text):,} characters, and the limit is {MAX_TEXT:,}. Shorten or split it.")
    same = memory.saying(tx, project, kind, text)
    for entry in replaces:
        if entry != same:
            forget(tx, entry, writer)
    if same:
        return same
    _make_room(tx, project, kind, text, writer)
    return memory.insert(tx, project, kind, text, writer.name, writer.run)


def forget(tx: Tx, entry: Memory, writer: Writer) -> Memory:
    if entry.kind == Kind.DIRECTIVE and writer.run is not None:
        raise Forbidden(f"Entry {entry.id} is a person's directive. No agent can change or forget it.")
    if entry.forgotten_at is not None:
        return entry
    _note_change(tx, entry.project, writer)
    return memory.forget(tx, entry, writer.name, writer.run)


def restore(tx: Tx, entry: Memory, writer: Writer) -> Memory:
    if same := memory.saying(tx, entry.project, entry.kind, entry.text):
        return same
    _make_room(tx, entry.project, Kind(entry.kind), entry.text, writer)
    return memory.restore(tx, entry)


def _make_room(tx: Tx, project: str, kind: Kind, text: str, writer: Writer) -> None:
    if kind is Kind.OVERVIEW:
        for earlier in memory.page(tx, project, 1, kind=kind):
            forget(tx, earlier, writer)
    elif kind is Kind.DIRECTIVE:
        if len(listed([*(each.text for each in memory.directives(tx, project)), text])) > MAX_DIRECTIVES:
            raise Refusal(
                f"The directives of {project} would pass their limit of {MAX_DIRECTIVES:,} characters, since every "
                "agent reads all of them. Forget one first."
            )
    elif memory.count(tx, project) >= MAX_ENTRIES:
        raise Refusal(f"The memory of {project} has {MAX_ENTRIES:,} entries, which is the limit. Merge or forget some.")
    _note_change(tx, project, writer)


def _note_change(tx: Tx, project: str, writer: Writer) -> None:
    if not writer.dreaming:  # or each dream would be the reason for the next
        memory.note_change(tx, project)


def directives(tx: Tx, project: str) -> str:
    return listed([each.text for each in memory.directives(tx, project)])


def listed(texts: Sequence[str]) -> str:
    return "\n".join("- " + text.replace("\n", "\n  ") for text in texts)


def headline(entry: Memory) -> str:
    """An entry as an agent reads it."""
    return f"[{entry.id}] {entry.kind}, {datetime.fromtimestamp(entry.created_at, UTC):%Y-%m-%d}: {entry.text}"

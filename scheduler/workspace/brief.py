"""The brief: what a project's agents know before they look. Each part has a size limit, and each change a version."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from scheduler.config import registry
from scheduler.workspace import findings, threads
from scheduler.workspace.board import cut
from scheduler.workspace.memory import directives, headline, listed
from storage import issues, memory
from storage.database import Tx
from storage.memory import Kind

TOOLSETS = frozenset({"findings", "board", "memory"})  # those whose grant brings parts of the brief
ROOM = 4_000  # characters, for each part but the directives, which are limited as they are added
ENTRIES = 100
LONGEST_ENTRY = 1_000


@dataclass(frozen=True, slots=True)
class Part:
    title: str
    toolset: str | None  # the grant that it takes to read it; None for what people wrote, which every agent reads
    text: str


@dataclass(frozen=True, slots=True)
class Brief:
    version: int
    at: float | None  # None until it is stored
    parts: tuple[Part, ...]


def as_text(parts: Sequence[Part]) -> str:
    return "\n\n".join(f"## {part.title}\n{part.text}" for part in parts)


def current(tx: Tx, project: str) -> Brief:
    """The brief as things stand, which is the latest version unless something has changed."""
    latest, parts = stored(tx, project), _compose(tx, project)
    return latest if latest and latest.parts == parts else Brief(latest.version + 1 if latest else 1, None, parts)


def keep(tx: Tx, project: str, brief: Brief) -> Brief:
    """Store a brief that `current` gave, which need not have been in this transaction."""
    latest = stored(tx, project)
    if latest and latest.parts == brief.parts:
        return latest
    version = latest.version + 1 if latest else 1
    memory.add_brief(tx, project, version, json.dumps([asdict(part) for part in brief.parts]))
    return Brief(version, tx.now, brief.parts)


def stored(tx: Tx, project: str, version: int | None = None) -> Brief | None:
    found = memory.brief(tx, project, version)
    return Brief(found[0], found[1], tuple(Part(**part) for part in json.loads(found[2]))) if found else None


def _compose(tx: Tx, project: str) -> tuple[Part, ...]:
    def remembered(kind: Kind) -> str:
        return _fitted([headline(each) for each in memory.page(tx, project, ENTRIES + 1, kind=kind)], "memory.search")

    def raised(kind: issues.Kind) -> str:
        found = issues.open_of_kinds(tx, project, [kind], ENTRIES + 1)
        return _fitted([threads.headline(each) for each in found], "board.list_issues")

    defined = registry.settings(tx).projects.get(project)
    sources = sorted(findings.every(tx, project), key=lambda source: source.health == "ok")
    overview = memory.page(tx, project, 1, kind=Kind.OVERVIEW)
    parts = (
        Part("Project", None, cut(defined.description or "", ROOM) if defined else ""),
        Part("Directives", None, directives(tx, project)),
        Part("Sources", "findings", _fitted([source.describe() for source in sources], "findings.sources")),
        Part("Open inquiries", "board", raised(issues.Kind.INQUIRY)),
        Part("Open cases", "board", raised(issues.Kind.CASE)),
        Part("Overview", "memory", overview[0].text if overview else ""),
        Part("Glossary", "memory", remembered(Kind.GLOSSARY)),
        Part("Past decisions", "memory", remembered(Kind.DECISION)),
    )
    return tuple(part for part in parts if part.text)


def _fitted(entries: Sequence[str], tool: str) -> str:
    """As many as there is room for, and where to find the rest."""
    rest = f"There are more: use {tool}."
    room, shown = ROOM - len(rest), list[str]()
    for entry in entries[:ENTRIES]:
        text = listed([cut(entry, LONGEST_ENTRY)])
        if (room := room - len(text) - 1) < 0:
            break
        shown.append(text)
    return "\n".join(shown if len(shown) == len(entries) else [*shown, rest])

"""The `knowledge` toolset: the files of the run's project."""

from pydantic import Field

from scheduler.config.values import Effect
from scheduler.tools.builtin import AnyBuiltin, Builtin, Parameters, Scope
from scheduler.workspace.board import search_words
from scheduler.workspace.knowledge import Knowledge
from storage.database import Tx

UNREAD_SHOWN = 5


class Query(Parameters):
    query: str = Field("", max_length=1_000, description="A few words. Leave it empty to list every file.")


class File(Parameters):
    path: str = Field(max_length=1_000, description="As search shows it.")


def _search(tx: Tx, scope: Scope, wanted: Query) -> str:
    """Search the project's files by name and content, or list them."""
    knowledge = Knowledge.of(scope.settings, scope.automation.project)
    words = search_words(wanted.query.strip(" *"))
    if not words:
        return "\n".join(knowledge.files()) or "The knowledge has no files."
    results = knowledge.search(words)
    parts = ["\n  ".join([hit.name, *hit.lines]) for hit in results.best] or ["No file has any of these words."]
    if others := results.matching - len(results.best):
        parts.append(f"Other files that match less well: {others}.")
    if results.unread:
        parts.append("\n  ".join([f"Files not searched: {len(results.unread)}.", *results.unread[:UNREAD_SHOWN]]))
    return "\n".join(parts)


def _read(tx: Tx, scope: Scope, file: File) -> str:
    """Read one of the project's files."""
    return Knowledge.of(scope.settings, scope.automation.project).read(file.path)


TOOLS: tuple[AnyBuiltin, ...] = (
    Builtin("knowledge.search", Effect.READ, Query, _search),
    Builtin("knowledge.read", Effect.READ, File, _read),
)

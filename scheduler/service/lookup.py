"""Finding what a caller names. What it may not see looks exactly like what does not exist."""

import re

from scheduler.config.values import nearest
from scheduler.errors import NotFound, Refusal
from scheduler.service.caller import Caller
from storage import automations, runs
from storage.automations import Entry
from storage.database import Tx
from storage.runs import Run

SUGGESTED_AMONG = 1_000
MAX_PAGE = 200


def automation(tx: Tx, caller: Caller, name: str, *, or_removed: bool = False) -> Entry:
    entry = automations.get(tx, name) if name.isascii() and name.isprintable() else None
    if entry and caller.sees(name, bool(entry.exposed)) and (or_removed or entry.removed_at is None):
        return entry
    seen = automations.page(
        tx, exposed_only=not caller.is_person, among=caller.agents, words=(), after="", limit=SUGGESTED_AMONG
    )
    what, lister = ("automation", "`watchbill list`") if caller.is_person else ("agent", "list_agents")
    name = name[:100]
    raise NotFound(f"There is no {what} {name!r}.{nearest(name, [each.name for each in seen])} {lister} shows them.")


def run(tx: Tx, caller: Caller, run_id: str) -> Run:
    wanted = number(run_id)
    found = runs.get(tx, wanted) if wanted else None
    if found and (
        caller.is_person or caller.sees(found.automation, bool(automations.require(tx, found.automation).exposed))
    ):
        return found
    raise NotFound(
        f"There is no run {run_id[:40]!r}. {'`watchbill runs`' if caller.is_person else 'list_runs'} shows them."
    )


def position(cursor: str | None) -> int | None:
    """Where a list that is ordered by id goes on."""
    if cursor and not number(cursor):
        raise Refusal("That cursor is not valid. Pass the next_cursor of the page before, or leave it out.")
    return number(cursor or "")


def page_size(limit: int) -> int:
    return min(max(limit, 1), MAX_PAGE)


def number(label: str) -> int | None:
    found = re.fullmatch(r"\s*[rR]?([0-9]{1,18})\s*", label)
    return int(found[1]) if found else None

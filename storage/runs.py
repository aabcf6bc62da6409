"""Runs. Every change of status goes through `move`, which names the state and attempt that it expects."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from enum import IntEnum, StrEnum
from typing import Literal

from storage.database import Row, Tx, Value, marks


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    AWAITING_INPUT = "awaiting_input"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    SKIPPED = "skipped"
    CANCELLED = "cancelled"


class Outcome(StrEnum):
    """From best to worst, for a crew: one member's work is a result even if another found nothing."""

    NOTHING_FOUND = "nothing_found"
    DONE = "done"
    NEEDS_DECISION = "needs_decision"
    UNREPORTED = "unreported"
    SOURCE_UNREACHABLE = "source_unreachable"
    FAILED = "failed"


class Trigger(StrEnum):
    MANUAL = "manual"
    SCHEDULE = "schedule"
    WEBHOOK = "webhook"
    AFTER = "after"


class Priority(IntEnum):
    RESUMED = 0
    MANUAL = 1
    AUTOMATIC = 2


TextName = Literal["context", "input", "output"]
UNFINISHED = (Status.QUEUED, Status.RUNNING, Status.AWAITING_INPUT)
GLANCE = 4  # pages of the newest runs, among which a caller who may not see them all usually finds one
ANY_RUN = "runs"  # signalled when any run changes its status


class Superseded(Exception):
    """The run is no longer in the state that this change expected."""


@dataclass(frozen=True, slots=True)
class Run:
    id: int
    automation: str
    definition: str
    trigger: str
    started_by: str
    caller: str | None
    dry_run: int
    priority: int
    created_at: float
    deadline: float | None
    occurrence: float | None
    issue: int | None
    status: str
    attempt: int
    stalls: int
    begun: int
    alone: int
    observing: int
    cancelled_by: str | None
    outcome: str | None
    reason: str | None
    message: str | None
    started_at: float | None
    finished_at: float | None
    steps: int
    input_tokens: int
    output_tokens: int
    usd: float | None
    seconds: float

    @property
    def label(self) -> str:
        return label(self.id)

    @property
    def automatic(self) -> bool:
        return self.caller is None

    @property
    def counts(self) -> bool:
        return not self.dry_run and self.outcome in (Outcome.DONE, Outcome.NOTHING_FOUND, Outcome.NEEDS_DECISION)


COLUMNS = ", ".join(field.name for field in fields(Run))
SELECT = f"SELECT {COLUMNS} FROM runs"


def label(run_id: int) -> str:
    """A run's id as users see it."""
    return f"r{run_id}"


def status_topic(run_id: int) -> str:
    return f"run:{run_id}"


def cancel_topic(run_id: int) -> str:
    return f"cancel:{run_id}"


def insert(tx: Tx, automation: str, **columns: Value) -> Run | None:
    """A new queued run, or None if its occurrence already has one."""
    values = [automation, Status.QUEUED, tx.now, *columns.values()]
    row = tx.one(
        f"""INSERT INTO runs (automation, status, created_at, {", ".join(columns)}) VALUES ({marks(values)})
        ON CONFLICT DO NOTHING RETURNING {COLUMNS}""",
        *values,
    )
    if row is None:
        return None
    tx.run("UPDATE automations SET queued = queued + 1, last_run = ? WHERE name = ?", row[0], automation)
    tx.signal(ANY_RUN)
    return Run(*row)


def update(tx: Tx, run: Run, **columns: Value) -> Run:
    """Change a run, if it still has the status and the attempt that `run` shows."""
    row = tx.one(
        f"UPDATE runs SET {' = ?, '.join(columns)} = ? WHERE id = ? AND status = ? AND attempt = ? RETURNING {COLUMNS}",
        *(*columns.values(), run.id, run.status, run.attempt),
    )
    if row is None:
        raise Superseded(run.label)
    return Run(*row)


def move(tx: Tx, run: Run, status: Status, **columns: Value) -> Run:
    moved = update(tx, run, status=status, **columns)
    if change := (status == Status.QUEUED) - (run.status == Status.QUEUED):
        tx.run("UPDATE automations SET queued = queued + ? WHERE name = ?", change, run.automation)
    tx.signal(ANY_RUN)
    if status != Status.RUNNING:
        tx.signal(status_topic(run.id))
    return moved


def _runs(rows: list[Row]) -> list[Run]:
    return [Run(*row) for row in rows]


def get(tx: Tx, run_id: int) -> Run | None:
    row = tx.one(f"{SELECT} WHERE id = ?", run_id)
    return Run(*row) if row else None


def head(tx: Tx, automation: str, manual_only: bool = False) -> Run | None:
    """The queued run that this automation would start next."""
    manual = f"AND priority <= {Priority.MANUAL:d} AND caller IS NOT NULL" if manual_only else ""
    sql = f"{SELECT} WHERE automation = ? AND status = 'queued' {manual} ORDER BY priority, id LIMIT 1"
    row = tx.one(sql, automation)
    return Run(*row) if row else None


def running(tx: Tx) -> list[Run]:
    return _runs(tx.all(f"{SELECT} WHERE status = 'running' ORDER BY id"))


def is_running(tx: Tx, automation: str) -> bool:
    return tx.one("SELECT 1 FROM runs WHERE automation = ? AND status = 'running' LIMIT 1", automation) is not None


def count(tx: Tx, status: Status) -> int:
    number: int = tx.value(f"SELECT COUNT(*) FROM runs WHERE status = '{status}'")
    return number


def overdue(tx: Tx, limit: int) -> list[Run]:
    sql = f"{SELECT} WHERE deadline <= ? AND status <> 'running' ORDER BY deadline LIMIT ?"
    return _runs(tx.all(sql, tx.now, limit))


def abandoned(tx: Tx, limit: int) -> list[Run]:
    """Unfinished runs, not yet told to stop, of removed automations whose grace is over."""
    return _runs(
        tx.all(
            f"""{SELECT} WHERE automation IN (SELECT name FROM automations WHERE grace_until <= ?)
            AND status IN ('queued', 'running', 'awaiting_input') AND cancelled_by IS NULL LIMIT ?""",
            *(tx.now, limit),
        )
    )


def of_issue(tx: Tx, issue: int) -> list[Run]:
    return _runs(tx.all(f"{SELECT} WHERE issue = ? ORDER BY id", issue))


def page(
    tx: Tx,
    *,
    automation: str | None = None,
    exposed_only: bool = False,
    among: Collection[str] | None = None,
    status: str | None = None,
    since: float | None = None,
    before: int | None = None,
    limit: int,
) -> list[Run]:
    """Runs, the newest first."""
    filters: dict[str, Value] = {"automation = ?": automation, "status = ?": status}
    filters |= {"created_at >= ?": since, "id < ?": before}
    where = " AND ".join(condition for condition, value in filters.items() if value is not None) or "1 = 1"
    values: list[Value] = [value for value in filters.values() if value is not None]
    if not exposed_only and among is None:
        return _runs(tx.all(f"{SELECT} WHERE {where} ORDER BY id DESC LIMIT ?", *values, limit))

    names: list[Value] = [] if among is None else ["", *among]
    visible = " AND ".join(["exposed = 1"] * exposed_only + [f"name IN ({marks(names)})"] * bool(names))
    shown = f"EXISTS (SELECT 1 FROM automations WHERE name = automation AND {visible})"
    sql = f"SELECT id, {shown} FROM runs WHERE {where} ORDER BY id DESC LIMIT ?"
    latest = tx.all(sql, *names, *values, GLANCE * limit)
    ids = [run_id for run_id, is_shown in latest if is_shown][:limit]
    if len(ids) < limit and len(latest) == GLANCE * limit:
        ids = _by_automation(tx, where, values, visible, names, limit)
    return _runs(tx.all(f"{SELECT} WHERE id IN ({marks([0, *ids])}) ORDER BY id DESC", 0, *ids))


def _by_automation(tx: Tx, where: str, values: list[Value], visible: str, names: list[Value], limit: int) -> list[int]:
    """The newest ids, asked of each visible automation, so that no stretch of hidden runs is read through."""
    newest = f"SELECT id FROM runs WHERE {where} AND automation = name ORDER BY id DESC LIMIT 1"
    heads = f"SELECT name, ({newest}) AS head FROM automations WHERE last_run > 0 AND {visible}"
    ids: list[int] = []
    for name, head in tx.all(f"{heads} ORDER BY head DESC NULLS LAST LIMIT ?", *values, *names, limit):
        if head is None or (len(ids) == limit and head < ids[-1]):
            break
        own = tx.all(
            f"SELECT id FROM runs WHERE {where} AND automation = ? ORDER BY id DESC LIMIT ?", *values, name, limit
        )
        ids = sorted([*ids, *(run_id for (run_id,) in own)], reverse=True)[:limit]
    return ids


def briefly(tx: Tx, run_ids: Sequence[int]) -> list[Row]:
    """The id, status, outcome and end of each of these runs."""
    ids = [0, *run_ids]
    return tx.all(f"SELECT id, status, outcome, finished_at FROM runs WHERE id IN ({marks(ids)})", *ids)


def record(tx: Tx, automation: str, limit: int) -> list[Row]:
    """The status, outcome, reason and cost of each real run among an automation's latest."""
    latest = "SELECT status, outcome, reason, usd, dry_run FROM runs WHERE automation = ? ORDER BY id DESC LIMIT ?"
    return tx.all(f"SELECT status, outcome, reason, usd FROM ({latest}) AS latest WHERE dry_run = 0", automation, limit)


def prune(tx: Tx, before: float, limit: int) -> int:
    """Of the first `limit` finished runs, delete those that finished before then, with their texts and steps."""
    oldest = "SELECT id FROM runs WHERE finished_at IS NOT NULL ORDER BY id LIMIT ?"
    return tx.run(f"DELETE FROM runs WHERE id IN ({oldest}) AND finished_at < ?", limit, before)


def set_text(tx: Tx, run_id: int, name: TextName, text: str) -> None:
    tx.run(
        """INSERT INTO run_texts (run_id, name, text) VALUES (?, ?, ?)
        ON CONFLICT (run_id, name) DO UPDATE SET text = excluded.text""",
        *(run_id, name, text),
    )


def texts(tx: Tx, run_id: int) -> dict[TextName, str]:
    return dict(tx.all("SELECT name, text FROM run_texts WHERE run_id = ?", run_id))


def text(tx: Tx, run_id: int, name: TextName, offset: int = 0, length: int = 2**30) -> str | None:
    sql = "SELECT substr(text, CAST(? AS INTEGER), CAST(? AS INTEGER)) FROM run_texts WHERE run_id = ? AND name = ?"
    part: str | None = tx.value(sql, offset + 1, length, run_id, name)
    return part

"""The flight recorder: each run's steps, in order."""

from dataclasses import dataclass, fields
from enum import StrEnum
from operator import attrgetter

from storage.database import Tx, marks


class Kind(StrEnum):
    INSTRUCTIONS = "instructions"
    MESSAGE = "message"  # said to the model
    TURN = "turn"  # said by the model
    CALL = "call"
    FINISH = "finish"
    FILTER = "filter"
    EVENT = "event"  # for people only: a retry, a resumption


class Decision(StrEnum):
    WAITING = "waiting"
    APPROVED = "approved"
    STARTED = "started"
    APPLIED = "applied"
    PROPOSED = "proposed"
    BLOCKED = "blocked"
    DENIED = "denied"
    FAILED = "failed"
    UNKNOWN = "unknown"


UNSETTLED = (Decision.WAITING, Decision.APPROVED, Decision.STARTED)


@dataclass(frozen=True, slots=True)
class Step:
    number: int
    kind: str
    agent: str | None
    at: float
    seconds: float = 0.0  # how much of the run's time budget was used by then
    tool: str | None = None
    call_id: str | None = None
    effect: str | None = None
    decision: str | None = None
    decided_by: str | None = None
    outcome: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float | None = 0.0
    rationale: str | None = None
    arguments: str | None = None  # JSON
    text: str = ""
    message: str | None = None


NAMES = [field.name for field in fields(Step)]
COLUMNS = ", ".join(NAMES)
INSERT = f"INSERT INTO steps (run_id, {COLUMNS}) VALUES (?, {marks(NAMES)}) ON CONFLICT DO NOTHING"
_values = attrgetter(*NAMES)


def topic(run_id: int) -> str:
    return f"steps:{run_id}"


def put(tx: Tx, run_id: int, step: Step) -> bool:
    """Add a step, or settle the one that has its number. Says whether it is new."""
    tx.signal(topic(run_id))
    if tx.run(INSERT, run_id, *_values(step)):
        return True
    tx.run(
        """UPDATE steps SET decision = ?, decided_by = ?, effect = ?, text = ?
        WHERE run_id = ? AND number = ? AND decision IN ('waiting', 'approved', 'started')""",
        *(step.decision, step.decided_by, step.effect, step.text, run_id, step.number),
    )
    return False


def add_event(tx: Tx, run_id: int, text: str) -> None:
    last = tx.value("SELECT MAX(number) FROM steps WHERE run_id = ?", run_id) or 0
    put(tx, run_id, Step(last + 1, Kind.EVENT, None, tx.now, text=text))


def get(tx: Tx, run_id: int, number: int) -> Step | None:
    row = tx.one(f"SELECT {COLUMNS} FROM steps WHERE run_id = ? AND number = ?", run_id, number)
    return Step(*row) if row else None


def of_run(tx: Tx, run_id: int) -> list[Step]:
    return [Step(*row) for row in tx.all(f"SELECT {COLUMNS} FROM steps WHERE run_id = ? ORDER BY number", run_id)]


def outline(tx: Tx, run_id: int, length: int, after: int = 0) -> list[Step]:
    """The steps after a number, with only the start of each text."""
    columns = f"{', '.join(NAMES[:-2])}, substr(text, 1, {length:d})"
    sql = f"SELECT {columns} FROM steps WHERE run_id = ? AND number > ? ORDER BY number"
    return [Step(*row) for row in tx.all(sql, run_id, after)]


def unsettled(tx: Tx, run_id: int) -> Step | None:
    """The call that waits or is in flight. A run makes one at a time."""
    sql = f"SELECT {COLUMNS} FROM steps WHERE run_id = ? AND decision IN ('waiting', 'approved', 'started')"
    row = tx.one(sql, run_id)
    return Step(*row) if row else None


def sources(tx: Tx, run_id: int) -> dict[str, int]:
    """How often the run read through each tool with success."""
    return dict(
        tx.all(
            """SELECT tool, COUNT(*) FROM steps WHERE run_id = ? AND effect = 'read' AND decision = 'applied'
            AND tool <> 'read_page' GROUP BY tool ORDER BY MIN(number)""",
            run_id,
        )
    )


def clear(tx: Tx, run_id: int) -> None:
    tx.run("DELETE FROM steps WHERE run_id = ?", run_id)

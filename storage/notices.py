"""The outbox of notices, and the streaks of failure that keep it from flooding."""

from dataclasses import dataclass, fields
from enum import StrEnum

from storage.database import Tx, Value, marks

OUTBOX = "outbox"  # signalled when a notice is added or put back
KEPT = 7 * 86_400.0  # after it was sent or given up


class Tone(StrEnum):
    INFO = "info"
    SUCCESS = "success"
    WARNING = "warning"
    FAILURE = "failure"


@dataclass(frozen=True, slots=True)
class Notice:
    id: int
    channel: str
    automation: str
    run: int | None
    tone: str
    title: str
    path: str
    status: str  # pending, sent or failed
    attempts: int
    error: str | None
    created_at: float
    due_at: float | None
    settled_at: float | None
    body: str


COLUMNS = ", ".join(field.name for field in fields(Notice))


def add(tx: Tx, **columns: Value) -> None:
    values = ["pending", tx.now, tx.now, *columns.values()]
    tx.run(f"INSERT INTO notices (status, created_at, due_at, {', '.join(columns)}) VALUES ({marks(values)})", *values)
    tx.signal(OUTBOX)


def told(tx: Tx, subject: str, since: float) -> set[str]:
    """The channels that have had a notice on this subject since then."""
    return {
        row[0] for row in tx.all("SELECT channel FROM notices WHERE subject = ? AND created_at > ?", subject, since)
    }


def next_due(tx: Tx) -> dict[str, float]:
    """When each channel next has a notice to send. One index look-up a channel, however long its backlog."""
    sql = (
        "SELECT channel, due_at FROM notices WHERE due_at IS NOT NULL AND channel > ? ORDER BY channel, due_at LIMIT 1"
    )
    due: dict[str, float] = {}
    while row := tx.one(sql, next(reversed(due), "")):
        due[row[0]] = row[1]
    return due


def claim(tx: Tx, channel: str, lease: float) -> Notice | None:
    """Take the channel's first due notice. If its sender dies, it is due again when the lease is over."""
    row = tx.one(
        f"""UPDATE notices SET attempts = attempts + 1, due_at = ? WHERE id = (
            SELECT id FROM notices WHERE channel = ? AND due_at <= ? ORDER BY due_at, id LIMIT 1
        ) RETURNING {COLUMNS}""",
        *(tx.now + lease, channel, tx.now),
    )
    return Notice(*row) if row else None


def settle(tx: Tx, notice: Notice, error: str | None) -> None:
    """It was sent, or it is given up."""
    sql = "UPDATE notices SET status = ?, error = ?, due_at = NULL, settled_at = ? WHERE id = ? AND status <> 'sent'"
    tx.run(sql, "failed" if error else "sent", error, tx.now, notice.id)
    tx.run("DELETE FROM notices WHERE settled_at < ?", tx.now - KEPT)


def postpone(tx: Tx, notice: Notice, error: str, delay: float) -> None:
    sql = "UPDATE notices SET error = ?, due_at = ? WHERE id = ? AND status = 'pending' AND attempts = ?"
    tx.run(sql, error, tx.now + delay, notice.id, notice.attempts)


def revive(tx: Tx, channel: str) -> None:
    """Make due what a channel has given up or is waiting to try again."""
    tx.run(
        """UPDATE notices SET status = 'pending', attempts = 0, error = NULL, due_at = ?, settled_at = NULL
        WHERE channel = ? AND error IS NOT NULL""",
        *(tx.now, channel),
    )
    tx.signal(OUTBOX)


def pending(tx: Tx) -> bool:
    return bool(next_due(tx))


def page(tx: Tx, run: int | None, limit: int) -> list[Notice]:
    """Notices, the newest first."""
    where, parameters = ("", []) if run is None else ("WHERE run = ?", [run])
    rows = tx.all(f"SELECT {COLUMNS} FROM notices {where} ORDER BY id DESC LIMIT ?", *parameters, limit)
    return [Notice(*row) for row in rows]


def problems(tx: Tx) -> list[str]:
    """What has not arrived, by channel."""
    troubled = tx.all(
        """SELECT t.channel, t.status, amount, error FROM notices JOIN (
            SELECT channel, status, COUNT(*) AS amount, MAX(id) AS latest FROM notices
            WHERE error IS NOT NULL GROUP BY channel, status
        ) t ON id = latest WHERE settled_at IS NULL OR settled_at >= ? ORDER BY t.channel, t.status""",
        tx.now - KEPT,
    )
    sequel = {
        "pending": "Watchbill keeps trying.",
        "failed": "Watchbill has given up. Mend the channel; `watchbill doctor --notify` then tries again.",
    }
    return [
        f"{amount:,} notice{'s' * (amount > 1)} to the channel '{channel}' failed. {error} {sequel[status]}"
        for channel, status, amount, error in troubled
    ]


def lengthen_streak(tx: Tx, automation: str) -> tuple[int, float | None]:
    """Count one more failure or skip. Returns their number, and when the streak was last told of."""
    length, told_at = tx.all(
        """INSERT INTO streaks (automation, length) VALUES (?, 1)
        ON CONFLICT (automation) DO UPDATE SET length = streaks.length + 1 RETURNING length, told_at""",
        automation,
    )[0]
    return length, told_at


def tell_streak(tx: Tx, automation: str) -> None:
    tx.run("UPDATE streaks SET told_at = ? WHERE automation = ?", tx.now, automation)


def end_streak(tx: Tx, automation: str) -> int:
    """The length of the streak that ends, if anybody was told of it."""
    row = tx.one("DELETE FROM streaks WHERE automation = ? RETURNING length, told_at", automation)
    return row[0] if row and row[1] is not None else 0

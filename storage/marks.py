"""What the last automatic run that counted saw."""

from storage.database import Tx


def last_success(tx: Tx, automation: str, observing: bool) -> float | None:
    sql = "SELECT last_success FROM marks WHERE automation = ? AND observing = ?"
    instant: float | None = tx.value(sql, automation, observing)
    return instant


def baseline(tx: Tx, automation: str, observing: bool) -> str | None:
    sql = "SELECT baseline FROM marks WHERE automation = ? AND observing = ?"
    text: str | None = tx.value(sql, automation, observing)
    return text


def move(tx: Tx, automation: str, observing: bool, started_at: float, baseline: str | None) -> None:
    """A run that waited for a person can end after a later one. A mark in the future comes from a wrong clock."""
    tx.run(
        """INSERT INTO marks (automation, observing, last_success, baseline) VALUES (?, ?, ?, ?)
        ON CONFLICT (automation, observing)
        DO UPDATE SET last_success = excluded.last_success, baseline = excluded.baseline
        WHERE marks.last_success <= excluded.last_success OR marks.last_success > ?""",
        *(automation, observing, started_at, baseline, tx.now),
    )

"""Questions that span automations. None of them reads more as the history grows."""

from storage.database import Tx
from storage.spend import INSTANCE


def failing(tx: Tx, limit: int) -> list[int]:
    """The failed real runs that are their automation's latest, the newest first."""
    rows = tx.all(
        """SELECT last_run FROM automations WHERE removed_at IS NULL
        AND EXISTS (SELECT 1 FROM runs WHERE id = last_run AND status || '' = 'failed' AND dry_run = 0)
        ORDER BY last_run DESC LIMIT ?""",  # the || keeps the planner from walking every failed run instead
        limit,
    )
    return [run_id for (run_id,) in rows]


def spent_between(tx: Tx, start: float, end: float) -> float:
    sql = "SELECT SUM(usd) FROM spend WHERE automation = ? AND period >= ? AND period < ?"
    return tx.value(sql, INSTANCE, start, end) or 0.0


def spenders(tx: Tx, since: float, limit: int) -> dict[str, float]:
    """The automations that have cost most since then."""
    each = "SELECT SUM(usd) FROM spend WHERE automation = name AND period > ?"
    sql = f"SELECT name, COALESCE(({each}), 0) AS cost FROM automations ORDER BY cost DESC LIMIT ?"
    return {name: usd for name, usd in tx.all(sql, since, limit) if usd}

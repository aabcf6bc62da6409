"""Questions that span automations. None of them reads more as the history grows."""

from storage.database import Tx
from storage.spend import INSTANCE


def failing(tx: Tx, limit: int) -> list[int]:
    """Each active automation's latest failed real run, unless a later one worked or it has an issue."""
    real = "FROM runs WHERE automation = name AND dry_run = 0"
    failures = f"""SELECT name, (SELECT id {real} AND status = 'failed' ORDER BY id DESC LIMIT 1) AS failure
        FROM automations WHERE removed_at IS NULL AND paused_in_file = 0 AND paused_by IS NULL"""
    rows = tx.all(
        f"""SELECT failure FROM ({failures}) AS failures WHERE failure IS NOT NULL
        AND NOT EXISTS (SELECT 1 {real} AND status = 'succeeded' AND id > failure)
        AND (SELECT issue FROM runs WHERE id = failure) IS NULL ORDER BY failure DESC LIMIT ?""",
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

"""Whose turn it is. An automation has a lane while it may have a run to start, so blocked runs are never scanned."""

from storage.database import Tx

QUEUE = "queue"  # signalled when a run may be able to start


def refresh(tx: Tx, automation: str) -> None:
    """Open a lane at the back, or wake the one that exists, if the automation has a queued run."""
    tx.run(
        """INSERT INTO lanes (automation, priority)
        SELECT automation, priority FROM runs WHERE automation = ? AND status = 'queued' ORDER BY priority LIMIT 1
        ON CONFLICT (automation) DO UPDATE SET priority = excluded.priority, asleep_until = NULL""",
        automation,
    )
    tx.signal(QUEUE)


def first(tx: Tx) -> str | None:
    name: str | None = tx.value(
        "SELECT automation FROM lanes WHERE asleep_until IS NULL ORDER BY priority, turn LIMIT 1"
    )
    return name


def close(tx: Tx, automation: str) -> None:
    tx.run("DELETE FROM lanes WHERE automation = ?", automation)


def sleep(tx: Tx, automation: str, until: float) -> None:
    tx.run("UPDATE lanes SET asleep_until = ? WHERE automation = ?", until, automation)


def wake(tx: Tx, asleep_until: float) -> None:
    tx.run("UPDATE lanes SET asleep_until = NULL WHERE asleep_until <= ?", asleep_until)
    tx.signal(QUEUE)


def next_alarm(tx: Tx) -> float | None:
    """When time alone next changes the queue: a deadline, a lane's waking, or the end of a removal's grace."""
    instants = tx.all(
        """SELECT
            (SELECT deadline FROM runs WHERE deadline IS NOT NULL AND status <> 'running' ORDER BY deadline LIMIT 1),
            (SELECT MIN(asleep_until) FROM lanes WHERE asleep_until IS NOT NULL),
            (SELECT MIN(grace_until) FROM automations WHERE grace_until IS NOT NULL)"""
    )[0]
    return min((instant for instant in instants if instant is not None), default=None)

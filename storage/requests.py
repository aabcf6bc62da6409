"""Requests that made a change, remembered for a day."""

from storage.database import Tx

KEPT = 86_400.0


def recall(tx: Tx, caller: str, key: str) -> tuple[str, int] | None:
    """The fingerprint of the request's arguments, and the id of what it made."""
    sql = "SELECT fingerprint, result FROM requests WHERE caller = ? AND key = ? AND at > ?"
    return tx.one(sql, caller, key, tx.now - KEPT)


def remember(tx: Tx, caller: str, key: str, fingerprint: str, result: int) -> None:
    tx.run(
        """INSERT INTO requests (caller, key, fingerprint, result, at) VALUES (?, ?, ?, ?, ?) ON CONFLICT (caller, key)
        DO UPDATE SET fingerprint = excluded.fingerprint, result = excluded.result, at = excluded.at""",
        *(caller, key, fingerprint, result, tx.now),
    )


def prune(tx: Tx) -> None:
    tx.run("DELETE FROM requests WHERE at <= ?", tx.now - KEPT)

"""OAuth clients. Anyone may register one, so those that nobody approved are few and do not last."""

from storage.database import Tx

MOST_UNAPPROVED = 500
UNAPPROVED_FOR = 86_400.0


def put(tx: Tx, client: str, metadata: str) -> None:
    """The oldest unapproved clients make room: refusing instead would let one burst shut everyone out for a day."""
    tx.run(
        """DELETE FROM oauth_clients WHERE expires_at <= ? OR id IN (
            SELECT id FROM oauth_clients WHERE expires_at IS NOT NULL ORDER BY expires_at DESC LIMIT ? OFFSET ?)""",
        *(tx.now, MOST_UNAPPROVED, MOST_UNAPPROVED - 1),
    )
    tx.run(
        """INSERT INTO oauth_clients (id, metadata, expires_at) VALUES (?, ?, ?)
        ON CONFLICT (id) DO UPDATE SET metadata = excluded.metadata""",
        *(client, metadata, tx.now + UNAPPROVED_FOR),
    )


def get(tx: Tx, client: str) -> str | None:
    sql = "SELECT metadata FROM oauth_clients WHERE id = ? AND (expires_at IS NULL OR expires_at > ?)"
    metadata: str | None = tx.value(sql, client, tx.now)
    return metadata


def approve(tx: Tx, client: str) -> bool:
    """False if the client is gone."""
    return tx.run("UPDATE oauth_clients SET expires_at = NULL WHERE id = ?", client) == 1

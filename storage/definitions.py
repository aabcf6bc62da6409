"""Definitions, stored once under their hash."""

from hashlib import sha256

from storage.database import Tx

SETTINGS = "settings"  # signalled when what is registered changes


def digest(body: str) -> str:
    return sha256(body.encode()).hexdigest()[:32]


def put(tx: Tx, body: str) -> str:
    key = digest(body)
    tx.run("INSERT INTO definitions (hash, body) VALUES (?, ?) ON CONFLICT (hash) DO NOTHING", key, body)
    return key


def body(tx: Tx, key: str) -> str:
    text: str = tx.value("SELECT body FROM definitions WHERE hash = ?", key)
    return text


def settings(tx: Tx) -> str | None:
    key: str | None = tx.value("SELECT settings FROM instance")
    return key


def set_settings(tx: Tx, key: str) -> None:
    """The settings before are deleted: nothing refers to them, and they may hold a key that was written out."""
    before = settings(tx)
    sql = (
        "INSERT INTO instance (id, settings) VALUES (1, ?) ON CONFLICT (id) DO UPDATE SET settings = excluded.settings"
    )
    tx.run(sql, key)
    tx.run("DELETE FROM definitions WHERE hash = ? AND hash <> ?", before, key)
    tx.signal(SETTINGS)

"""Copies a SQLite store into an empty PostgreSQL one."""

import sqlite3
from contextlib import closing
from graphlib import TopologicalSorter
from pathlib import Path

from storage import definitions
from storage.database import StoreError, Tx, marks

ROWS_AT_ONCE = 200


def copy_all(tx: Tx, file: Path) -> dict[str, int]:
    """Both must have the same format. Returns how many rows each table has."""
    if definitions.settings(tx):
        raise StoreError("The PostgreSQL database holds Watchbill's data already. Name an empty one in database_url.")
    tx.run("DELETE FROM cluster")
    with closing(sqlite3.connect(file)) as source:
        return {table: _copy(tx, source, table) for table in _parents_first(Tx(source, tx.now))}


def _parents_first(source: Tx) -> list[str]:
    tables = source.all(
        "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%' AND name <> 'migrations'"
    )
    parents = {
        table: {parent for (parent,) in source.all('SELECT "table" FROM pragma_foreign_key_list(?)', table)} - {table}
        for (table,) in tables
    }
    return list(TopologicalSorter(parents).static_order())


def _copy(tx: Tx, source: sqlite3.Connection, table: str) -> int:
    # A row may name a later one of its own table, so those keys are checked once all are there.
    own_keys = "SELECT conname FROM pg_constraint WHERE conrelid = confrelid AND conrelid = CAST(? AS regclass)"
    for (key,) in tx.all(own_keys, table):
        tx.run(f"ALTER TABLE {table} ALTER CONSTRAINT {key} DEFERRABLE INITIALLY DEFERRED")
    cursor = source.execute(f"SELECT * FROM {table}")
    columns = [column[0] for column in cursor.description]
    while rows := cursor.fetchmany(ROWS_AT_ONCE):
        tx.many(f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks(columns)})", rows)

    # Numbering goes on after the highest id ever given, even if its row was pruned.
    given = Tx(source, tx.now).value("SELECT seq FROM sqlite_sequence WHERE name = ?", table) or 0
    numbered = "SELECT attname FROM pg_attribute WHERE attrelid = CAST(? AS regclass) AND attidentity <> ''"
    for (column,) in tx.all(numbered, table):
        highest = max(given, tx.value(f"SELECT MAX({column}) FROM {table}") or 0)
        tx.run("SELECT setval(pg_get_serial_sequence(?, ?), ?, false)", table, column, highest + 1)
    tx.run(f"ANALYZE {table}")
    copied: int = tx.value(f"SELECT COUNT(*) FROM {table}")
    return copied

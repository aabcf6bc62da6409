"""Numbered migrations: each is a folder of SQL files, one per table family, applied in the order of their names."""

import re
from collections.abc import Callable
from pathlib import Path

from storage.database import StoreError, Tx

FOLDERS = sorted(Path(__file__).parent.glob("[0-9][0-9][0-9][0-9]"))
LATEST = len(FOLDERS)


def version(tx: Tx) -> int:
    """The version of the stored format. A database that a newer release wrote is refused."""
    tx.run("CREATE TABLE IF NOT EXISTS migrations (version INTEGER NOT NULL)")
    found: int = tx.value("SELECT MAX(version) FROM migrations") or 0
    if found > LATEST:
        raise StoreError(
            f"The database has format {found}, and this Watchbill knows formats up to {LATEST}. Upgrade Watchbill."
        )
    return found


def migrate(tx: Tx, dialect: Callable[[str], str] = str) -> None:
    """Bring the database up to date. `dialect` turns SQLite's column types into another database's."""
    for folder in FOLDERS[version(tx) :]:
        for file in sorted(folder.glob("*.sql")):
            for statement in re.sub(r"--.*", "", file.read_text(encoding="utf-8")).split(";"):
                if statement.strip():
                    tx.run(dialect(statement))
        tx.run("INSERT INTO migrations (version) VALUES (?)", int(folder.name))

"""Copies of the database: taken while work goes on, and put back while no daemon runs."""

import asyncio
import os
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from scheduler.errors import Refusal
from scheduler.service.caller import Caller
from storage import migrations
from storage.database import StoreError, Tx
from storage.sqlite import FILE_NAME, Sqlite

if TYPE_CHECKING:
    from scheduler.service.core import Core

ON_POSTGRES = "This instance keeps its state in PostgreSQL. Use pg_dump and pg_restore."


@dataclass(frozen=True, slots=True)
class Backup:
    file: str
    bytes: int


@dataclass(frozen=True, slots=True)
class Restored:
    runs: int
    unfinished: int  # these go on at the next start, from where the backup left them
    replaced: str | None  # where the database that was there is kept


async def create(core: "Core", caller: Caller, file: Path, overwrite: bool = False) -> Backup:
    caller.require_admin("make a backup")
    database = core.store.database
    if not isinstance(database, Sqlite):
        raise Refusal(ON_POSTGRES)
    file = file.resolve()
    if file.is_relative_to(core.data_dir.resolve()) or file in {each.resolve() for each in core.loaded.files}:
        raise Refusal(f"{file} belongs to this instance. Put the backup somewhere else.")
    if file.is_dir():
        raise Refusal(f"{file} is a folder. Name a file, such as {file / 'watchbill.db'}.")
    if file.exists() and not (overwrite and file.is_file()):
        raise Refusal(f"{file} exists already. Choose another name, or replace it with --force.")
    try:
        # The file takes its name only when it is whole, so a failed backup never replaces a good one.
        with TemporaryDirectory(dir=file.parent, prefix=".watchbill-") as folder:
            draft = Path(folder, FILE_NAME)
            await database.back_up(draft)
            await asyncio.to_thread(_put_in_place, draft, file)
    except OSError as error:
        raise Refusal(f"Cannot write in {file.parent}: {error.strerror}. Choose another folder.") from error
    return Backup(str(file), file.stat().st_size)


def restore(backup: Path, data_dir: Path) -> Restored:
    """Whoever calls this holds the data folder's lock."""
    database = data_dir / FILE_NAME
    with TemporaryDirectory(dir=data_dir, prefix="restoring-") as folder:
        draft = Path(folder, FILE_NAME)
        runs, unfinished = _checked_copy(backup, draft)
        kept = _set_aside(database) if database.exists() else None
        # SQLite would apply the old database's log to the new one.
        for suffix in ("-wal", "-shm"):
            Path(f"{database}{suffix}").unlink(missing_ok=True)
        _put_in_place(draft, database)
    return Restored(runs, unfinished, str(kept) if kept else None)


def _checked_copy(backup: Path, draft: Path) -> tuple[int, int]:
    """Copy a backup, prove the copy sound, and count its runs and its unfinished runs."""
    if not backup.is_file():
        raise Refusal(f"There is no file {backup}. Name one that `watchbill backup` wrote.")
    draft.touch(mode=0o600)
    try:
        with (
            closing(sqlite3.connect(f"{backup.absolute().as_uri()}?mode=ro", uri=True)) as source,
            closing(sqlite3.connect(draft)) as copy,
        ):
            source.backup(copy)
            tx = Tx(copy, 0)
            if tx.value("PRAGMA integrity_check") != "ok":
                raise sqlite3.DatabaseError("it is damaged")
            if not migrations.version(tx):
                raise sqlite3.DatabaseError("it holds no Watchbill data")
            return tx.value("SELECT COUNT(*) FROM runs"), tx.value(
                "SELECT COUNT(*) FROM runs WHERE finished_at IS NULL"
            )
    except sqlite3.Error as error:
        raise Refusal(f"Cannot restore {backup}: {error}. Nothing was changed; try another backup.") from error
    except StoreError as error:
        raise Refusal(f"Cannot restore {backup}. {error} Nothing was changed.") from error


def _set_aside(database: Path) -> Path:
    """Keep its bytes as they are, log included: it may be damaged, and may hold commits that only the log has."""
    kept = database.with_name(f"replaced-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}.db")
    for suffix in ("", "-wal"):
        if (part := Path(f"{database}{suffix}")).exists():
            os.link(part, f"{kept}{suffix}")
    return kept


def _put_in_place(draft: Path, file: Path) -> None:
    _flush(draft)
    draft.replace(file)
    _flush(file.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

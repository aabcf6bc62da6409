"""SQLite: one writer and a few readers, each on its aiosqlite thread."""

import asyncio
import re
import sqlite3
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path
from typing import TypeVar

import aiosqlite

from storage import migrations
from storage.database import Connection, StoreError, Tx

T = TypeVar("T")
FILE_NAME = "watchbill.db"
READERS = 3
PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "foreign_keys = ON",
    "temp_store = MEMORY",  # where a savepoint keeps the pages that it may have to restore
    "wal_autocheckpoint = 4000",
    "journal_size_limit = 67108864",
)
_LIST = re.compile(r"(\w+) IN \(([^()]*)\)")


def _without_lists(statement: str) -> str:
    """For each `IN` of a CHECK, SQLite fills a temporary index at every write. Comparisons cost it nothing."""
    if not statement.lstrip().startswith("CREATE TABLE"):
        return statement
    return _LIST.sub(
        lambda found: " OR ".join(f"{found[1]} = {each.strip()}" for each in found[2].split(",")), statement
    )


class _Thread:
    """Runs whole transactions on a connection's thread, at one hand-over each instead of one per statement."""

    def __init__(self, path: Path) -> None:
        jobs: deque[Callable[[sqlite3.Connection], None]] = deque()

        class Worker(sqlite3.Connection):
            # aiosqlite calls this on its thread: its one public way to run our code there.
            def commit(self) -> None:
                jobs.popleft()(self)

        self._jobs = jobs
        self.connection = aiosqlite.connect(path, factory=Worker, isolation_level=None, cached_statements=512)

    async def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        results: list[T] = []
        self._jobs.append(lambda connection: results.append(work(connection)))
        await self.connection.commit()
        return results[0]


class Sqlite:
    outages: tuple[type[Exception], ...] = (sqlite3.OperationalError,)

    def __init__(self, path: Path, writer: _Thread, readers: list[_Thread], here: sqlite3.Connection) -> None:
        self.path = path
        self._here = here  # the event loop's own; with a write-ahead log, a reader never waits for the writer
        self._writer = writer
        self._readers: asyncio.LifoQueue[_Thread] = asyncio.LifoQueue()
        for reader in readers:
            self._readers.put_nowait(reader)

    @classmethod
    @asynccontextmanager
    async def open(cls, path: Path) -> AsyncIterator["Sqlite"]:
        path.touch(mode=0o600)
        threads = [_Thread(path) for _ in range(1 + READERS)]
        async with AsyncExitStack() as stack:
            here = stack.enter_context(closing(sqlite3.connect(path, isolation_level=None)))
            database = cls(path, threads[0], threads[1:], here)
            try:
                for thread in threads:
                    await stack.enter_async_context(thread.connection)
                    await thread.run(lambda connection: [connection.execute(f"PRAGMA {each}") for each in PRAGMAS])
            except sqlite3.DatabaseError as error:
                raise StoreError(f"Cannot open {path}: {error}. `watchbill restore` brings back a backup.") from error
            await database._migrate()
            yield database

    async def write(self, work: Callable[[Connection], T], topics: set[str]) -> T:
        return await self._writer.run(lambda connection: self._transact(connection, "BEGIN IMMEDIATE", work))

    async def read(self, work: Callable[[Connection], T]) -> T:
        reader = await self._readers.get()
        try:
            return await reader.run(lambda connection: self._transact(connection, "BEGIN", work))
        finally:
            self._readers.put_nowait(reader)

    async def glance(self, work: Callable[[Connection], T]) -> T:
        return self._transact(self._here, "BEGIN", work)

    async def back_up(self, target: Path) -> None:
        """Write one consistent copy to a new file, while work goes on."""

        def copy() -> None:
            target.touch(mode=0o600, exist_ok=False)
            try:
                with closing(sqlite3.connect(self.path)) as source:
                    source.execute("VACUUM INTO ?", (str(target),))
            except sqlite3.Error as error:
                target.unlink()
                raise StoreError(f"Cannot write the backup {target}: {error}.") from error

        await asyncio.to_thread(copy)

    async def _migrate(self) -> None:
        found = await self.write(lambda connection: migrations.version(Tx(connection, 0)), set())
        if 0 < found < migrations.LATEST:
            backup = self.path.with_suffix(f".format-{found}.db")
            backup.unlink(missing_ok=True)
            await self.back_up(backup)
        await self.write(lambda connection: migrations.migrate(Tx(connection, 0), _without_lists), set())

    def _transact(self, connection: sqlite3.Connection, begin: str, work: Callable[[Connection], T]) -> T:
        try:
            connection.execute(begin)
            result = work(connection)
            connection.execute("COMMIT")
        except sqlite3.OperationalError as error:
            raise StoreError(f"Cannot use {self.path}: {error}. Check that its disk has free space.") from error
        finally:
            if connection.in_transaction:
                connection.execute("ROLLBACK")
        return result

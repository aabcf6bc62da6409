"""PostgreSQL: every write transaction of every process takes one lock, so operations are as serial as on SQLite."""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TypeVar

import psycopg

from storage import dialect, migrations
from storage.database import Connection, StoreError, Tx
from storage.session import PATIENCE, Address, Session
from storage.signals import Signals

T = TypeVar("T")
log = logging.getLogger(__name__)
READERS = 3
LOCK = int.from_bytes(b"watchbil")
# Each statement after the lock must see what its last holder committed, which a snapshot from before would hide.
WRITE = f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({LOCK})"
READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
TOPICS_AT_ONCE = 100  # a notification holds 8,000 bytes
ORDERS = "cancel:"  # how the topics begin that make their listener act, where the others make it look
QUIET = 2.0
RECONNECT = 0.5
LONG_WORK = 3_600.0


class Postgres:
    outages: tuple[type[Exception], ...] = (StoreError,)

    def __init__(self, address: Address) -> None:
        self.signals = Signals()  # with the topics of other processes' commits
        self.reachable = True
        self.missed_at = -math.inf  # when it last was not, by the monotonic clock
        self._origin = secrets.token_hex(8)
        self._writer, self._listener = Session(address), Session(address, patience=2 * QUIET)
        self._readers = [Session(address) for _ in range(READERS)]
        self._free: asyncio.LifoQueue[Session] = asyncio.LifoQueue()
        for reader in self._readers:
            self._free.put_nowait(reader)

    @classmethod
    @asynccontextmanager
    async def open(cls, url: str) -> AsyncIterator["Postgres"]:
        database = cls(Address(url))
        async with AsyncExitStack() as stack:
            for session in (database._writer, database._listener, *database._readers):
                stack.push_async_callback(session.close)
            await database.write_at_length(_prepare)
            await database._subscribe()
            listening = asyncio.create_task(database._listen())
            stack.push_async_callback(asyncio.wait, [listening])
            stack.callback(listening.cancel)
            yield database

    async def write(self, work: Callable[[Connection], T], topics: set[str]) -> T:
        committing = False

        def work_and_tell(connection: Connection) -> T:
            nonlocal committing
            result, told = work(connection), list(topics)
            for start in range(0, len(told), TOPICS_AT_ONCE):
                payload = "\n".join([self._origin, *told[start : start + TOPICS_AT_ONCE]])
                connection.execute("SELECT pg_notify('watchbill', ?)", [payload])
            committing = True
            return result

        try:
            return await self._writer.transact(WRITE, work_and_tell)
        except StoreError:
            if committing:  # it may have been committed, and only the answer lost
                asyncio.get_running_loop().call_later(RECONNECT, self._wake_all)
            raise

    async def write_at_length(self, operation: Callable[[Tx], T]) -> T:
        """For work before anything is served, whose statements may take minutes."""
        self._writer.patience = LONG_WORK

        def work(connection: Connection) -> T:
            connection.execute(f"SET LOCAL idle_in_transaction_session_timeout = '{PATIENCE:.0f}s'", ())
            return operation(Tx(connection, time.time()))

        try:
            return await self._writer.transact(WRITE, work)
        except psycopg.Error as error:
            cure = "Give Watchbill a database of its own, which its user owns."
            raise StoreError(f"PostgreSQL refused: {error.diag.message_primary or error}. {cure}") from error
        finally:
            self._writer.patience = PATIENCE

    async def read(self, work: Callable[[Connection], T]) -> T:
        reader = await self._free.get()
        try:
            return await reader.transact(READ, work)
        finally:
            self._free.put_nowait(reader)

    glance = read

    async def _subscribe(self) -> None:
        await self._listener.transact("BEGIN", lambda connection: connection.execute("LISTEN watchbill", ()))

    async def _listen(self) -> None:
        while True:
            try:
                if not self.reachable:
                    await self._subscribe()
                    log.info("PostgreSQL answers again.")
                    self.reachable = True
                    self._wake_all()
                for payload in await self._listener.notifications(QUIET):
                    origin, *topics = payload.split("\n")
                    if origin != self._origin:
                        self.signals.publish(topics)
            except (StoreError, psycopg.Error) as error:
                if self.reachable:
                    log.warning("%s", error)
                self.reachable, self.missed_at = False, time.monotonic()
                await asyncio.sleep(RECONNECT)

    def _wake_all(self) -> None:
        """Anything may have been missed."""
        self.signals.publish([topic for topic in self.signals.topics if not topic.startswith(ORDERS)])


def _prepare(tx: Tx) -> None:
    if (encoding := tx.value("SHOW server_encoding")) != "UTF8":
        raise StoreError(f"The database's encoding is {encoding}. Make one with `createdb -E UTF8 -T template0`.")
    migrations.migrate(tx, dialect.definition)

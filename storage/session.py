"""One connection to PostgreSQL, on a thread of its own. It reconnects, and never waits long for a silent server."""

import asyncio
import math
import os
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.types.numeric import IntLoader

from storage.database import Connection, Cursor, StoreError, Value
from storage.dialect import numbered, plain

T = TypeVar("T")
PATIENCE = 12.0  # for the answer to one statement
REST = 0.25  # after a failed attempt to connect, so that those who queued behind it fail at once
DEFAULTS = {"connect_timeout": "3", "application_name": "watchbill"}
# The first two end the session of a frozen client, which would otherwise keep the write lock from everyone.
# Every query has an index. With its usual costs, the planner would read a whole table for a batch of keys.
SETTINGS = """SET idle_in_transaction_session_timeout = '5s'; SET tcp_user_timeout = '5s'; SET lock_timeout = '10s';
    SET jit = off; SET enable_seqscan = off; SET random_page_cost = 1.1;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"""
# Classes of SQLSTATE: connection, read-only standby or timed-out session, resources, lock timeout, shutdown, I/O.
OUTAGES = ("08", "25006", "25P03", "53", "55P03", "57", "58")


class Address:
    """Where the server is. Its sessions share the news that it is down."""

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:
            # The driver's message quotes the URL, password and all.
            cure = "Write it like postgresql://user:password@host:5432/watchbill, and percent-encode the password."
            raise StoreError(f"server.database_url is not a PostgreSQL URL. {cure}") from None
        self._conninfo = make_conninfo("", **{**DEFAULTS, **given, "client_encoding": "UTF8"})
        self._refusal = (-math.inf, "")

    def connect(self) -> psycopg.Connection:
        refused_at, message = self._refusal
        if time.monotonic() - refused_at > REST:
            try:
                connection = psycopg.connect(self._conninfo, autocommit=True, cursor_factory=psycopg.RawCursor)
            except psycopg.Error as error:
                message = f"Cannot connect to PostgreSQL: {_gist(error)}. Check the server, and server.database_url."
                self._refusal = (time.monotonic(), message)
            else:
                connection.adapters.register_loader("numeric", IntLoader)  # what SUM makes of whole numbers
                return connection
        raise StoreError(message)


class Session:
    def __init__(self, address: Address, patience: float = PATIENCE) -> None:
        self.patience = patience
        self._address = address
        self._thread = ThreadPoolExecutor(1, "postgres")
        self._connection: psycopg.Connection | None = None
        self._asked_at = math.inf

    async def transact(self, begin: str, work: Callable[[Connection], T]) -> T:
        def transaction() -> T:
            try:
                self._begin(begin)
                result = work(self)
            except BaseException:
                if self._connection:
                    self.execute("ROLLBACK", ())
                raise
            self.execute("COMMIT", ())
            return result

        return await self._run(transaction)

    async def notifications(self, seconds: float) -> list[str]:
        """The payloads that have come, as soon as there is one. After a silence, it makes sure of the connection."""

        def wait() -> list[str]:
            with self._asking() as connection:
                if heard := [each.payload for each in connection.notifies(timeout=seconds, stop_after=1)]:
                    return heard
            self.execute("SELECT 1", ())
            return []

        return await self._run(wait)

    def execute(self, sql: str, parameters: Sequence[Value], /) -> Cursor:
        with self._asking() as connection:
            return connection.execute(numbered(sql), [*map(plain, parameters)] or None)

    def executemany(self, sql: str, rows: Iterable[Sequence[Value]], /) -> None:
        if values := [[*map(plain, row)] for row in rows]:
            with self._asking() as connection:
                connection.cursor().executemany(numbered(sql), values)

    async def close(self) -> None:
        self._cut()
        await self._run(self._disconnect)
        self._thread.shutdown()

    async def _run(self, work: Callable[[], T]) -> T:
        outcome = asyncio.get_running_loop().run_in_executor(self._thread, work)
        try:
            while not outcome.done():
                await asyncio.wait([outcome], timeout=1)
                if time.monotonic() - self._asked_at > self.patience:
                    self._cut()
            return outcome.result()
        finally:
            outcome.cancel()

    def _begin(self, begin: str) -> None:
        if self._connection:
            with suppress(StoreError):  # the server may have been restarted since the last use
                self.execute(begin, ())
        if self._connection is None:
            self._connection = self._address.connect()
            self.execute(SETTINGS, ())
            self.execute(begin, ())

    @contextmanager
    def _asking(self) -> Iterator[psycopg.Connection]:
        if (connection := self._connection) is None:
            raise StoreError("The connection to PostgreSQL was lost.")
        self._asked_at = time.monotonic()
        try:
            yield connection
        except psycopg.Error as error:
            if not (connection.closed or (error.sqlstate or "").startswith(OUTAGES)):
                raise
            self._disconnect()
            raise StoreError(f"Cannot use PostgreSQL: {_gist(error)}.") from error
        finally:
            self._asked_at = math.inf

    def _cut(self) -> None:
        """From the event loop, make the thread's wait for the server fail."""
        if connection := self._connection:
            with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(connection.fileno())) as wire:
                wire.shutdown(socket.SHUT_RDWR)

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()


def _gist(error: psycopg.Error) -> str:
    return str(error).partition("\n")[0].removeprefix("connection failed: ").rstrip(".")

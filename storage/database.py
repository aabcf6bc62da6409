"""What a storage operation sees, and what a database must offer.

An operation is a plain function of a `Tx`. Its SQL uses `?` placeholders, stores flags as 0 and 1, and keeps to what
SQLite and PostgreSQL share.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
Value = str | int | float | None
Row = tuple[Any, ...]


class StoreError(Exception):
    """The database cannot be used just now: the disk is full, or the server is down."""


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchall(self) -> list[Any]: ...


class Connection(Protocol):
    def execute(self, sql: str, parameters: Sequence[Value], /) -> Cursor: ...
    def executemany(self, sql: str, rows: Iterable[Sequence[Value]], /) -> object: ...


class Tx:
    """One operation's view of a transaction."""

    __slots__ = ("_connection", "now", "outages", "topics")

    def __init__(self, connection: Connection, now: float, outages: tuple[type[Exception], ...] = ()) -> None:
        self._connection = connection
        self.now = now
        self.outages = outages  # errors that doom the whole transaction, which no operation may swallow
        self.topics: set[str] = set()

    def run(self, sql: str, *parameters: Value) -> int:
        """Run a statement, and say how many rows it changed."""
        return self._connection.execute(sql, parameters).rowcount

    def many(self, sql: str, rows: Iterable[Sequence[Value]]) -> None:
        self._connection.executemany(sql, rows)

    def all(self, sql: str, *parameters: Value) -> list[Row]:
        return self._connection.execute(sql, parameters).fetchall()

    def one(self, sql: str, *parameters: Value) -> Row | None:
        rows = self.all(sql, *parameters)
        return rows[0] if rows else None

    def value(self, sql: str, *parameters: Value) -> Any:
        """The first column of the first row, or None."""
        row = self.one(sql, *parameters)
        return row[0] if row else None

    def signal(self, topic: str) -> None:
        """Wake whoever watches `topic`, once this transaction is committed."""
        self.topics.add(topic)


class Database(Protocol):
    """Runs work inside a transaction, off the event loop. Its own failures surface as StoreError."""

    outages: tuple[type[Exception], ...]  # driver errors that doom the whole transaction

    async def write(self, work: Callable[[Connection], T], topics: set[str]) -> T:
        """Writers exclude each other. `work` fills `topics`, which other processes must hear of on commit."""

    async def read(self, work: Callable[[Connection], T]) -> T: ...

    async def glance(self, work: Callable[[Connection], T]) -> T:
        """A read of a few rows by their keys, which may be made on the event loop itself."""


def marks(values: Sequence[object]) -> str:
    """The placeholders for `IN (...)` or `VALUES (...)`."""
    return ", ".join("?" * len(values))


def containing(text: str) -> str:
    """A pattern for `LIKE ? ESCAPE '!'` that finds `text` in a case-folded column."""
    return "%" + text.casefold().replace("!", "!!").replace("%", "!%").replace("_", "!_") + "%"

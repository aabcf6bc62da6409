"""Group commit: all operations that are waiting share one transaction, each under a savepoint of its own."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar

from storage.database import Connection, Database, Tx
from storage.signals import Signals

P = ParamSpec("P")
T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Job:
    operation: Callable[[Tx], Any]
    result: Any = None
    error: Exception | None = None


@dataclass(frozen=True, slots=True)
class _Follower:
    topic: str
    operation: Callable[[Tx], Any]
    then: Callable[[Any], None]


class Store:
    def __init__(self, database: Database, now: Callable[[], float], signals: Signals | None = None) -> None:
        self.database = database
        self.signals = signals or Signals()
        self.failure: Exception | None = None  # why the latest commit failed, if it did
        self._now = now
        self._waiting: list[tuple[_Job, asyncio.Future[Any]]] = []
        self._followers: tuple[_Follower, ...] = ()
        self._committer: asyncio.Task[None] | None = None

    async def read(self, operation: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self.database.read(lambda connection: operation(Tx(connection, self._now()), *args, **kwargs))

    async def glance(self, operation: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """`read`, for an operation that looks up a few rows by their keys: less work than handing it to a thread."""
        return await self.database.glance(lambda connection: operation(Tx(connection, self._now()), *args, **kwargs))

    async def write(self, operation: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Return once the change is durable. Operations run in order, even if their caller is cancelled meanwhile."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append((_Job(lambda tx: operation(tx, *args, **kwargs)), future))
        if self._committer is None:
            self._committer = asyncio.create_task(self._commit_waiting())
        return await future

    @contextmanager
    def follow(self, topic: str, operation: Callable[[Tx], T], then: Callable[[T], None]) -> Iterator[None]:
        """Add `operation` to the end of each commit that signals `topic`, and hand its result to `then`."""
        follower = _Follower(topic, operation, then)
        self._followers += (follower,)
        try:
            yield
        finally:
            self._followers = tuple(other for other in self._followers if other is not follower)

    async def drain(self) -> None:
        while self._committer:
            await asyncio.shield(self._committer)

    async def _commit_waiting(self) -> None:
        try:
            while self._waiting:
                batch, self._waiting = self._waiting, []
                await self._commit([job for job, _ in batch])
                for job, future in batch:
                    if future.cancelled():
                        continue
                    if job.error:
                        future.set_exception(job.error)
                    else:
                        future.set_result(job.result)
        finally:
            self._committer = None

    async def _commit(self, jobs: list[_Job]) -> None:
        topics: set[str] = set()
        followers = self._followers

        def work(connection: Connection) -> list[tuple[_Follower, _Job]]:
            now = self._now()
            for job in jobs:
                self._apply(job, connection, now, topics)
            followed = [(follower, _Job(follower.operation)) for follower in followers if follower.topic in topics]
            for _, job in followed:
                self._apply(job, connection, now, topics)
            return followed

        try:
            followed = await self.database.write(work, topics)
        except Exception as error:
            self.failure = error
            for job in jobs:
                job.error = error
            return
        if topics:
            self.failure = None
        for follower, job in followed:
            if job.error:
                log.error("The follower of %r failed", follower.topic, exc_info=job.error)
            else:
                follower.then(job.result)
        self.signals.publish(topics)

    def _apply(self, job: _Job, connection: Connection, now: float, topics: set[str]) -> None:
        tx = Tx(connection, now, self.database.outages)
        tx.run("SAVEPOINT operation")
        try:
            job.result = job.operation(tx)
        except self.database.outages:
            raise
        except Exception as error:
            tx.run("ROLLBACK TO operation")
            job.error = error
        else:
            topics |= tx.topics
        tx.run("RELEASE operation")

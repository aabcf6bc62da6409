"""Executes what Temporal delivers. A run's task outlives its activity: only the store can take a run from a worker."""

import asyncio
import logging
import os
import secrets
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import partial

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from scheduler.agent.journal import Job
from scheduler.runs import placement
from scheduler.runs.dispatcher import GRACE, RETRY, wind_down
from scheduler.runs.executor import Executor
from scheduler.runs.placement import Ticket
from scheduler.runs.temporal import Engine
from scheduler.runs.workflow import Missed, Stretch
from storage import runs
from storage.database import StoreError
from storage.store import Store

log = logging.getLogger(__name__)
BEAT = 1.0
BACKLOG = 3.0  # what a process hears this soon after its start may be from a time when none was running
UNLIMITED = 100_000  # server.slots is the limit. A worker that had one of its own would look offline when busy
# Each open poll of a frozen worker swallows one offer, so there are few. The queues that every run passes get
# one for each of Temporal's four partitions: with fewer, a third as many runs a second get through.
ONE_POLL, FOUR_POLLS = PollerBehaviorSimpleMaximum(1), PollerBehaviorSimpleMaximum(4)


class Hands:
    def __init__(
        self, engine: Engine, store: Store, executor: Executor, localise: Callable[[Job], Awaitable[Job]]
    ) -> None:
        """`localise` makes this process ready for a job that was defined elsewhere."""
        self.name = f"{engine.cluster}.worker.{socket.gethostname()}.{os.getpid()}.{secrets.token_hex(3)}"
        self._started_at = time.monotonic()
        self._engine = engine
        self._store = store
        self._executor = executor
        self._localise = localise
        self._tasks: dict[Ticket, asyncio.Task[bool]] = {}

    @asynccontextmanager
    async def working_for(self, runtimes: Collection[str], failed: Callable[[str], None]) -> AsyncIterator[None]:
        """At the end, what is unfinished goes back to the queue, for another worker."""
        worker = partial(
            Worker,
            self._engine.client,
            max_concurrent_activities=UNLIMITED,
            activity_task_poller_behavior=ONE_POLL,
            max_heartbeat_throttle_interval=timedelta(seconds=BEAT),
            graceful_shutdown_timeout=timedelta(seconds=GRACE + RETRY),
        )
        queues = {self.name: ONE_POLL} | {self._engine.queue(runtime): FOUR_POLLS for runtime in runtimes}
        workers = [
            worker(task_queue=queue, activities=[self.execute], activity_task_poller_behavior=polls)
            for queue, polls in queues.items()
        ]
        workers.append(
            worker(
                task_queue=self._engine.cluster,
                workflows=[Stretch],
                activities=[self.settle],
                max_cached_workflows=0,  # a workflow tied to this process would wait for it after its death
                workflow_task_poller_behavior=FOUR_POLLS,
            )
        )
        polling = [asyncio.create_task(self._poll(each, failed)) for each in workers]
        try:
            yield
        finally:
            leaving = [asyncio.create_task(each.shutdown()) for each in workers]
            await wind_down(self._store, self._executor, self._tasks.values())
            await asyncio.wait([*polling, *leaving], timeout=RETRY)

    async def _poll(self, worker: Worker, failed: Callable[[str], None]) -> None:
        """Outages are waited out by Temporal's own client. It gives up only on a refusal, such as of its key."""
        try:
            await worker.run()
        except Exception as error:
            failed(f"Temporal gives this process no more work ({error}). Mend server.temporal, and restart it.")

    @activity.defn(name="execute")
    async def execute(self, ticket: Ticket) -> None:
        if ticket not in self._tasks:
            self._tasks[ticket] = asyncio.create_task(self._take_and_execute(ticket))
        task = self._tasks[ticket]
        with suppress(asyncio.CancelledError):  # Temporal gave this activity up. It will ask again, by name
            while not (await asyncio.wait([task], timeout=BEAT))[0] and self._engine.database.reachable:
                activity.heartbeat(ticket.run_id)
        if not task.done() or task.cancelled() or not task.result():
            raise _declined("This worker does not have that attempt, or cannot reach the database.")

    @activity.defn(name="settle")
    async def settle(self, missed: Missed) -> str | None:
        with suppress(StoreError, asyncio.CancelledError):
            if not self._in_doubt(missed):
                return await self._store.write(placement.settle, missed.ticket, missed.queue, missed.miss)
            await asyncio.sleep(BEAT)
            return missed.queue if await self._store.read(placement.current, missed.ticket) else None
        raise _declined("This worker cannot reach the database.")

    def _in_doubt(self, missed: Missed) -> bool:
        """Whether a server, or the whole cluster, was down, so that nobody could answer. Then the offer is repeated."""
        just_started = time.monotonic() - self._started_at < BACKLOG
        return self._engine.was_away or (just_started and missed.queue.startswith(self._engine.queue("")))

    async def _take_and_execute(self, ticket: Ticket) -> bool:
        """Whether this worker saw the attempt through."""
        try:
            if self._executor.stopping.is_set() or not self._engine.database.reachable:
                await asyncio.sleep(BEAT)  # or the offer would come back as fast as it is declined
                return False
            with self._store.signals.watch(runs.status_topic(ticket.run_id)) as news:
                job = await self._store.write(placement.take, ticket, self.name)
                if job is None:
                    return False
                job, began = await self._localise(job), time.monotonic()
                guard = asyncio.create_task(self._guard(ticket, news, self._tasks[ticket]))
                try:
                    await self._executor.execute(job)
                finally:
                    guard.cancel()
                    log.info("Run %s has left this worker, after %.1f s.", job.run.label, time.monotonic() - began)
            return True
        except Exception as error:
            # Temporal is told nothing of the cause, which may hold users' text.
            log.warning("Run %s is left to another worker: %r", runs.label(ticket.run_id), error)
            return False
        finally:
            del self._tasks[ticket]

    async def _guard(self, ticket: Ticket, news: asyncio.Event, task: asyncio.Task[bool]) -> None:
        """End the call in flight if the run was taken away, or was cancelled while the database was out of reach."""
        while True:
            await news.wait()
            news.clear()
            with suppress(StoreError):
                run = await self._store.read(placement.current, ticket)
                if run is None:
                    task.cancel()
                elif run.cancelled_by:
                    self._store.signals.publish([runs.cancel_topic(ticket.run_id)])


def _declined(why: str) -> ApplicationError:
    return ApplicationError(why, category=ApplicationErrorCategory.BENIGN)

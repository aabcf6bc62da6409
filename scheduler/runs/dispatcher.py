"""Admits runs in the very commit that changed the queue, and hands them to whoever executes them."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager

from scheduler.agent.journal import Job
from scheduler.clock import Clock
from scheduler.runs import admission, recovery
from scheduler.runs.executor import Executor
from storage import lanes
from storage.database import StoreError
from storage.store import Store

log = logging.getLogger(__name__)
GRACE = 20.0  # for calls in flight when the daemon stops
RETRY = 5.0


async def dispatch(
    store: Store, clock: Clock, launch: Callable[[Job], None], prepare: admission.Prepare | None = None
) -> None:
    alarm, earlier = math.inf, asyncio.Event()

    def admitted(result: admission.Admitted) -> None:
        nonlocal alarm
        for job in result.jobs:
            launch(job)
        if result.alarm is not None and result.alarm < alarm:
            alarm = result.alarm
            earlier.set()

    with store.follow(lanes.QUEUE, lambda tx: admission.admit(tx, prepare), admitted):
        while True:
            alarm = math.inf
            try:
                await store.write(admission.sweep)
            except StoreError as error:
                log.warning("The queue waits for the store: %s", error)
                alarm = clock.now() + RETRY
            while clock.now() < alarm:
                earlier.clear()
                await clock.wait(alarm, earlier)


@asynccontextmanager
async def executing_here(store: Store, executor: Executor) -> AsyncIterator[Callable[[Job], None]]:
    """Execute runs as tasks of this process. At the end, what is unfinished goes back to the queue."""
    tasks: set[asyncio.Task[None]] = set()

    def launch(job: Job) -> None:
        task = asyncio.create_task(executor.execute(job))
        tasks.add(task)
        task.add_done_callback(tasks.discard)

    await store.write(recovery.recover_all)
    try:
        yield launch
    finally:
        await wind_down(store, executor, tasks)


async def wind_down(store: Store, executor: Executor, tasks: Collection[asyncio.Task[object]]) -> None:
    """`tasks` is live: each leaves it when it is done."""
    executor.stopping.set()
    await store.drain()
    for patience in (GRACE, RETRY):
        if tasks:
            await asyncio.wait(tasks, timeout=patience)
        executor.interrupt_all()
    for task in tasks:
        task.cancel()  # only a store that takes no writes leaves any; they are recovered as after a crash
    await asyncio.gather(*tasks, return_exceptions=True)

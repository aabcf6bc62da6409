"""The core as one process of a cluster: a node, which serves and registers its file, or a worker, which only works."""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from scheduler.agent.journal import Job
from scheduler.agent.readiness import Means
from scheduler.clock import Clock
from scheduler.config import registry
from scheduler.config.automation import Automation
from scheduler.config.loading import Loaded
from scheduler.config.secrets import Scrubber
from scheduler.config.settings import Server, Settings
from scheduler.errors import NotReady
from scheduler.runs import recovery, temporal
from scheduler.runs.dispatcher import dispatch
from scheduler.runs.temporal import Engine
from scheduler.runs.worker import Hands
from scheduler.service.core import Core, assemble
from scheduler.triggers.registration import register
from storage import automations, definitions, placements, transfer
from storage.database import Tx
from storage.postgres import Postgres
from storage.sqlite import FILE_NAME, Sqlite
from storage.store import Store

log = logging.getLogger(__name__)
OWN_KEYS = ("listen", "data_dir", "database_url", "temporal", "heartbeat_url")  # of [server]: each process has its own
MOVED = "moved-to-postgres.db"
NAMED = 5


@dataclass(frozen=True, slots=True)
class Registered:
    settings: Settings
    automations: Mapping[str, Automation]


class Worker(Core):
    """Takes definitions from the database, and secrets from its own environment."""

    def __init__(
        self,
        engine: Engine,
        runtimes: Collection[str],
        loaded: Loaded,
        settings: Settings,
        data_dir: Path,
        store: Store,
        clock: Clock,
        means: Means,
    ) -> None:
        super().__init__(loaded, settings, data_dir, store, clock, means)
        self._engine = engine
        self._runtimes = runtimes
        self._own = settings
        self._registered = Registered(settings, {})

    async def _start(self) -> None:
        await self._register(self.loaded)
        await self._start_executing()
        self._keep_going(self._follow_file)

    async def _start_executing(self) -> None:
        # Admission stops last, so that the runs which this process gives back go straight to another.
        self._working.push_async_callback(self._engine.drain)
        self._keep_going(lambda: dispatch(self.store, self.clock, self._engine.launch))
        self._keep_going(lambda: self._engine.watch(partial(self.note, "temporal")))
        hands = Hands(self._engine, self.store, self.executor, self._localise)
        await self._working.enter_async_context(hands.working_for(self._runtimes, partial(self.note, "work")))
        self._keep_going(self._follow_store)

    async def _register(self, loaded: Loaded) -> None:
        registered = await self.store.read(_registered)
        self.loaded, self._own = loaded, loaded.settings or self._own
        self.executor.means = replace(self.means, environment=loaded.environment)
        self._adopt(registered)

    async def _follow_store(self) -> None:
        with self.store.signals.watch(definitions.SETTINGS) as changed:
            while True:
                changed.clear()
                await self._catch_up()
                await changed.wait()

    async def _catch_up(self, *older: Automation) -> None:
        async with self._reloading:
            self._adopt(await self.store.read(_registered), *older)

    def _adopt(self, registered: Registered, *older: Automation) -> None:
        self._registered = registered
        self.settings = self._as_here(registered.settings)
        known = [*registered.automations.values(), *self.loaded.automations.values(), *older]
        self.executor.scrub = Scrubber.of(self.environment, self.settings, known)

    async def _localise(self, job: Job) -> Job:
        """A job can arrive before the news of its definition, or long after that was replaced."""
        known = self._registered
        if job.settings is not known.settings or job.automation is not known.automations.get(job.run.automation):
            await self._catch_up(job.automation)
        return replace(job, settings=self._as_here(job.settings))

    def _as_here(self, settings: Settings) -> Settings:
        return _with_own_keys(settings, self._own.server)


class Node(Worker):
    """Also all that a daemon is on one machine. It registers its file when that changes, and never because of drift."""

    _offered: object = None  # what its file held when it last registered it

    async def repair(self) -> None:
        self._offered = None
        await self.reload()

    async def _start(self) -> None:
        await Core._start(self)
        self._keep_going(self._engine.make_good)

    async def _register(self, loaded: Loaded) -> None:
        settings = _shared(loaded.settings or self._own).dump()
        valid = {name: (automation, automation.dump()) for name, automation in loaded.automations.items()}
        offer = (settings, [body for _, body in valid.values()], loaded.broken)
        if loaded.readable and offer != self._offered:
            await self.store.write(register, settings, valid, loaded.broken)
            self._offered = offer
        await super()._register(loaded)
        for problem in loaded.problems:
            log.warning("%s", problem)

    def _adopt(self, registered: Registered, *older: Automation) -> None:
        super()._adopt(registered, *older)
        ours, theirs = (
            {name: automation.dump() for name, automation in each.automations.items()}
            for each in (self.loaded, registered)
        )
        names = {*ours, *theirs} - self.loaded.broken if self.loaded.readable else set()
        self.differing = frozenset(name for name in names if ours.get(name) != theirs.get(name))
        parts = ["the settings"] * (self.settings.dump() != self._own.dump()) + sorted(self.differing)
        listed = ", ".join(parts[:NAMED]) + (f" and {len(parts) - NAMED:,} more" if len(parts) > NAMED else "")
        drift = (
            f"Another node has registered a file that differs from {self.config} in {listed}. That one is in force. "
            "Give every node the same file, at the same path."
        )
        self.note("drift", drift if parts else None)


def _registered(tx: Tx) -> Registered:
    current = {entry.name: registry.definition(tx, entry.definition) for entry in automations.every(tx)}
    return Registered(registry.settings(tx), current)


def _shared(settings: Settings) -> Settings:
    """Without the credentials by which this node reaches the cluster."""
    return _with_own_keys(settings, Server(data_dir=settings.server.data_dir))


def _with_own_keys(settings: Settings, server: Server) -> Settings:
    own = {key: getattr(server, key) for key in OWN_KEYS}
    return settings.model_copy(update={"server": settings.server.model_copy(update=own)})


@asynccontextmanager
async def _joined(loaded: Loaded, server: Server, clock: Clock) -> AsyncIterator[tuple[Store, Engine]]:
    async with Postgres.open(loaded.environment.expand(server.database_url or "")) as database:
        store = Store(database, clock.now, database.signals)
        client = await temporal.connect(server.temporal, loaded.environment)
        yield store, Engine(client, await store.write(placements.cluster_name), store, database)


@asynccontextmanager
async def open_node(loaded: Loaded, server: Server, lock: int | None, clock: Clock) -> AsyncIterator[Core]:
    async with _joined(loaded, server, clock) as (store, engine):
        file = server.data_dir / FILE_NAME
        if file.exists() and not await store.read(definitions.settings):
            raise NotReady(
                f"PostgreSQL is empty, and {file} holds this instance's runs, keys and webhook URLs. "
                "Take them along with `watchbill move-to-postgres`, or move that file away to start afresh."
            )
        async with assemble(partial(Node, engine, ["default"]), store, loaded, server.data_dir, lock, clock) as node:
            yield node


@asynccontextmanager
async def open_worker(loaded: Loaded, server: Server, runtimes: Collection[str]) -> AsyncIterator[Core]:
    clock = Clock()
    server.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    async with _joined(loaded, server, clock) as (store, engine):
        with store.signals.watch(definitions.SETTINGS) as news:
            while not await store.read(definitions.settings):
                log.warning("Nothing is registered yet. This worker starts once a `watchbill serve` node has.")
                await news.wait()
                news.clear()
        async with assemble(partial(Worker, engine, runtimes), store, loaded, server.data_dir, None, clock) as worker:
            yield worker


async def move_to_postgres(data_dir: Path, url: str) -> dict[str, int]:
    """Whoever calls this holds the data folder's lock. Returns how many rows each table has."""
    file = data_dir / FILE_NAME
    if not file.exists():
        raise NotReady(f"There is no {file}, and so nothing to move. `watchbill serve` can start as it is.")

    def move(tx: Tx) -> dict[str, int]:
        copied = transfer.copy_all(tx, file)
        recovery.recover_all(tx)
        return copied

    async with Postgres.open(url) as database:
        async with Sqlite.open(file):  # brings its format up to date
            pass
        copied = await database.write_at_length(move)
    # A daemon that found the file again would repeat the runs that are queued in it.
    await asyncio.to_thread(file.rename, file.with_name(MOVED))
    return copied

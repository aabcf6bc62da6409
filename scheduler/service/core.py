"""A running Watchbill: its store, its configuration, and the loops that work unattended."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from scheduler.agent.models import Models
from scheduler.agent.readiness import Means
from scheduler.clock import Clock
from scheduler.config import registry
from scheduler.config.automation import Automation
from scheduler.config.environment import Environment
from scheduler.config.loading import Loaded, load
from scheduler.config.secrets import Scrubber
from scheduler.config.settings import Server, Settings
from scheduler.config.watching import changed
from scheduler.errors import NotReady
from scheduler.processes import Processes
from scheduler.runs.dispatcher import dispatch, executing_here
from scheduler.runs.executor import Executor
from scheduler.runs.retention import keep_tidy
from scheduler.tools.connectors import Connectors
from scheduler.triggers.registration import register
from scheduler.triggers.timetable import keep_time
from scheduler.workspace.courier import Surroundings, deliver
from storage import automations
from storage.database import Tx
from storage.sqlite import FILE_NAME, Sqlite
from storage.store import Store

log = logging.getLogger(__name__)
RESTART = 2.0


class Core:
    def __init__(self, loaded: Loaded, settings: Settings, data_dir: Path, store: Store, clock: Clock, means: Means):
        self.loaded = loaded
        self.settings = settings
        self.data_dir = data_dir
        self.store = store
        self.clock = clock
        self.executor = Executor(store, clock, means, Scrubber())
        self.url: str | None = None  # where the daemon listens, if it does
        self.notes: list[str] = []  # the daemon's own problems
        self.differing: frozenset[str] = frozenset()  # automations that another node has registered otherwise
        self._noted: dict[str, str] = {}
        self._servers = _servers(settings)
        self._working = AsyncExitStack()
        self._reloading = asyncio.Lock()

    @property
    def config(self) -> Path:
        return self.loaded.path

    @property
    def means(self) -> Means:
        return self.executor.means

    @property
    def environment(self) -> Environment:
        return self.loaded.environment

    @property
    def scrub(self) -> Scrubber:
        return self.executor.scrub

    @property
    def base_url(self) -> str | None:
        """What links start with."""
        return self.settings.server.public_url or self.url

    def note(self, subject: str, problem: str | None) -> None:
        """Keep one problem of each subject in the notes, for as long as it lasts."""
        if problem == self._noted.get(subject):
            return
        if subject in self._noted:
            self.notes.remove(self._noted.pop(subject))
        if problem:
            log.warning("%s", problem)
            self._noted[subject] = problem
            self.notes.append(problem)

    async def reload(self) -> None:
        async with self._reloading:
            await self._register(await asyncio.to_thread(load, self.config, self.settings))
        moved = "server.database_url or server.temporal has changed, which takes effect when Watchbill is restarted."
        self.note("servers", moved if _servers(self.settings) != self._servers else None)

    async def repair(self) -> None:
        """Register the file, even over what another node has registered since."""
        await self.reload()

    async def drain(self) -> None:
        """Start nothing new, and give calls in flight their time. The store and the services go on working."""
        await self._working.aclose()

    async def _register(self, loaded: Loaded) -> None:
        settings = loaded.settings or self.settings
        kept = await self.store.read(_kept_definitions, loaded)
        # Before the commit, which may already start a run that needs a new secret.
        self.executor.scrub = Scrubber.of(loaded.environment, settings, [*loaded.automations.values(), *kept])
        self.executor.means = replace(self.means, environment=loaded.environment)
        if loaded.readable:
            valid = {name: (automation, automation.dump()) for name, automation in loaded.automations.items()}
            await self.store.write(register, settings.dump(), valid, loaded.broken)
        self.loaded, self.settings = loaded, settings
        for problem in loaded.problems:
            log.warning("%s", problem)

    async def _follow_file(self) -> None:
        while True:
            await changed(self.loaded)
            await self.reload()

    async def _start(self) -> None:
        await self._register(self.loaded)
        self._keep_going(lambda: deliver(self.store, self.clock, self._surroundings))
        await self._start_executing()
        self._keep_going(lambda: keep_time(self.store, self.clock))
        self._keep_going(lambda: keep_tidy(self.store, self.clock))
        self._keep_going(self._follow_file)

    async def _start_executing(self) -> None:
        launch = await self._working.enter_async_context(executing_here(self.store, self.executor))
        self._keep_going(lambda: dispatch(self.store, self.clock, launch, self.executor.prepare))

    def _keep_going(self, loop: Callable[[], Awaitable[None]]) -> None:
        self._working.push_async_callback(_stop, asyncio.create_task(_for_ever(loop)))

    def _surroundings(self) -> Surroundings:
        return Surroundings(self.settings, self.environment, self.scrub, self.base_url)


@asynccontextmanager
async def open_core(
    loaded: Loaded, server: Server, lock: int | None, clock: Clock | None = None
) -> AsyncIterator[Core]:
    """`server` says where the data is, even when the file is broken. `lock` is the data folder's."""
    clock = clock or Clock()
    server.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    if server.database_url:
        require_cluster_extra()
        from scheduler.service.cluster import open_node

        async with open_node(loaded, server, lock, clock) as node:
            yield node
        return
    async with (
        Sqlite.open(server.data_dir / FILE_NAME) as database,
        assemble(Core, Store(database, clock.now), loaded, server.data_dir, lock, clock) as core,
    ):
        yield core


def require_cluster_extra() -> None:
    if not all(map(find_spec, ("psycopg", "temporalio"))):
        raise NotReady("server.database_url needs the cluster extra. Install Watchbill as 'watchbill[cluster]'.")


@asynccontextmanager
async def assemble(
    kind: Callable[[Loaded, Settings, Path, Store, Clock, Means], Core],
    store: Store,
    loaded: Loaded,
    data_dir: Path,
    lock: int | None,
    clock: Clock,
) -> AsyncIterator[Core]:
    """A core of that kind, at work on a store that is open."""
    async with AsyncExitStack() as stack:
        stack.push_async_callback(store.drain)
        stored = await store.read(registry.stored_settings)
        if stored and loaded.problems:
            loaded = load(loaded.path, stored)
        settings = loaded.settings or stored
        if settings is None or not (stored or loaded.readable):
            raise NotReady("\n".join(map(str, loaded.problems)))
        processes = await stack.enter_async_context(Processes.open(lock))
        models = await stack.enter_async_context(Models.open(processes, data_dir))
        connectors = await stack.enter_async_context(Connectors.open(processes, data_dir))
        core = kind(loaded, settings, data_dir, store, clock, Means(processes, models, connectors, loaded.environment))
        stack.push_async_callback(core.drain)
        await core._start()
        yield core


def _servers(settings: Settings) -> tuple[str | None, str]:
    return settings.server.database_url, settings.server.temporal.model_dump_json()


def _kept_definitions(tx: Tx, loaded: Loaded) -> list[Automation]:
    """Those that stay registered because the file's version is broken."""
    entries = automations.every(tx) if loaded.problems else []
    return [registry.definition(tx, each.definition) for each in entries if each.name not in loaded.automations]


async def _for_ever(loop: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await loop()
        except Exception:
            log.exception("A loop failed, and starts again")
        await asyncio.sleep(RESTART)


async def _stop(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])

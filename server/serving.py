"""A daemon at work: its listeners, its upkeep, and the order in which it stops."""

import asyncio
import logging
import os
import shlex
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Self

from scheduler.config.settings import Server
from scheduler.service import health
from scheduler.service.caller import OWNER
from scheduler.service.core import Core
from server import __version__, last_valid
from server.assistant.protocol import mcp_server
from server.assistant.waits import Waits
from server.control import Control
from server.listeners import HttpListener, LocalListener
from server.lock import still_held
from server.probes import heartbeat
from server.web import Web

UPKEEP = 2.0
MINUTE = 60.0
IDLE_EXIT = 3600.0

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class DaemonView:
    pid: int
    url: str | None
    version: str
    config: str
    data_dir: str
    on_demand: bool
    notes: list[str]


class Daemon:
    def __init__(self, core: Core, lock: int, on_demand: bool) -> None:
        self._core = core
        self._lock = lock
        self._on_demand = on_demand
        self._stopping = asyncio.Event()
        self._needed_at = core.clock.now()
        self._remembered: Server | None = None
        self._waits = Waits()
        assistant = mcp_server(core, self._waits)
        control = Control(core, {"daemon.status": self.status, "daemon.stop": self.stop})
        self._web = Web(core, assistant, self._needed)
        self._http = HttpListener(self._web)
        self._local = LocalListener(core.config, control, assistant, self._needed)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Self]:
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self._web.sessions.run())
            stack.push_async_callback(self._local.close)
            stack.push_async_callback(self._http.close)
            loop = asyncio.get_running_loop()
            loop.add_signal_handler(signal.SIGTERM, self.stop)
            loop.add_signal_handler(signal.SIGINT, self._interrupted)
            if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as nohup leaves it
                loop.add_signal_handler(signal.SIGHUP, self.stop)
            await self._keep_up()
            logger.info("Watchbill %s started as process %d, at %s.", __version__, os.getpid(), self._core.url)
            yield self

    async def run(self) -> None:
        """Serve until stopped, then let the calls in flight end."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._repeat(UPKEEP, self._keep_up))
            group.create_task(self._repeat(MINUTE, self._stop_if_idle))
            beating = group.create_task(self._repeat(MINUTE, self._beat))
            await self._stopping.wait()
            beating.cancel()
        # HTTP stays up meanwhile, since some senders never repeat a webhook. Those who wait for a run get their answer.
        self._local.retire()
        logger.info("Stopping. Calls in flight may end first.")
        await self._core.drain()
        self._waits.end()

    def status(self) -> DaemonView:
        core = self._core
        paths = str(core.config), str(core.data_dir)
        return DaemonView(os.getpid(), core.url, __version__, *paths, self._on_demand, list(core.notes))

    def stop(self) -> DaemonView:
        self._stopping.set()
        return self.status()

    def announce(self) -> None:
        core = self._core
        option = f"--config {shlex.quote(str(core.config))}"
        lines = [
            f"Watchbill is serving {core.config}" + (f" at {core.url}" if core.url else ", without HTTP"),
            f"  An assistant on this machine:  watchbill stdio {option}  (`watchbill connect` sets one up)",
        ]
        if core.url:
            address = core.base_url
            lines.append(f"  An assistant over HTTP:        {address}/mcp  (with a key from `watchbill key create`)")
            lines.append(f"  The console:                   watchbill open {option}")
        print(*lines, sep="\n", flush=True)

    def _interrupted(self) -> None:
        self.stop()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        print("Stopping once the calls in flight have ended. Press Ctrl-C again to cut them off.", file=sys.stderr)

    async def _repeat(self, interval: float, chore: Callable[[], Awaitable[None]]) -> None:
        while not self._stopping.is_set():
            try:
                await chore()
            except Exception:
                logger.exception("A chore of the daemon failed, and will be tried again.")
            await self._core.clock.wait(self._core.clock.now() + interval, self._stopping)

    async def _keep_up(self) -> None:
        core = self._core
        if not still_held(self._lock, core.data_dir):
            logger.error("The data folder %s is gone, so nothing more can be stored. Stopping.", core.data_dir)
            self.stop()
            return
        server = core.settings.server
        self._core.note("http", await self._http.follow(server))
        core.url = self._http.url
        await self._local.listen()
        if server is not self._remembered:
            # A data_dir that was only just written holds nothing yet.
            last_valid.remember(core.config, server.model_copy(update={"data_dir": core.data_dir}))
            self._remembered = server

    async def _beat(self) -> None:
        self._core.note("heartbeat", await heartbeat(self._core))

    def _needed(self) -> None:
        self._needed_at = self._core.clock.now()

    async def _stop_if_idle(self) -> None:
        if not self._on_demand or not await health.idle(self._core, OWNER):
            self._needed()
        elif self._core.clock.now() - self._needed_at >= IDLE_EXIT:
            logger.info("Idle for an hour, with nothing scheduled, hooked or queued. Stopping.")
            self.stop()

"""A pool of connectors without a daemon around it."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil

from scheduler.config.environment import Environment
from scheduler.config.settings import Connector
from scheduler.processes import Processes
from scheduler.tools.connectors import Connectors

SUPPORT = Path(__file__).parent


class Bench:
    """One connector, named `c`, used as a run would use it."""

    def __init__(self, connectors, folder, definition):
        self.connectors, self.folder = connectors, folder
        self.define(**definition)

    def define(self, variables="", **definition):
        (self.folder / ".env").write_text(variables)
        self.environment = Environment.read(self.folder / "config.toml")
        local = {"cwd": str(self.folder)} if "command" in definition else {}
        self.connector = Connector(**local, **definition)

    async def tools(self):
        return await self.connectors.tools("c", self.connector, self.environment)

    async def call(self, name="add", **arguments):
        tool = next(tool for tool in await self.tools() if tool.name == f"c.{name}")
        return await self.connectors.call("c", self.connector, self.environment, tool, arguments)

    async def identity(self):
        return json.loads((await self.call(do="identify")).text)

    def noted(self, line):
        return (self.folder / "journal").read_text().splitlines().count(line)


@asynccontextmanager
async def bench(folder, timeouts=None, **definition):
    async with Processes.open(None) as processes, Connectors.open(processes, folder, timeouts) as connectors:
        yield Bench(connectors, folder, definition)


def plain(*habits):
    return {"command": sys.executable, "args": ["-IS", str(SUPPORT / "plain_connector.py"), *habits]}


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


def alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


async def grows(connector):
    await connector.call("grow")
    async with asyncio.timeout(20):
        while "c.grown" not in [tool.name for tool in await connector.tools()]:
            await asyncio.sleep(0.005)

"""A pool of connectors without a daemon around it."""

from contextlib import asynccontextmanager

from scheduler.config.environment import Environment
from scheduler.config.settings import Connector
from scheduler.processes import Processes
from scheduler.tools.connectors import Connectors
from tests.support.waiting import eventually


class Bench:
    """One connector, named `c`, used as a run would use it."""

    def __init__(self, connectors, folder, definition):
        self.connectors, self.folder = connectors, folder
        self.define(**definition)

    def define(self, variables="", **definition):
        (self.folder / ".env").write_text(variables)
        self.environment = Environment.read(self.folder / "config.toml")
        self.connector = Connector(**definition)

    async def tools(self):
        return await self.connectors.tools("c", self.connector, self.environment)

    async def call(self, name="write", **arguments):
        tool = next(tool for tool in await self.tools() if tool.name == f"c.{name}")
        return await self.connectors.call("c", self.connector, self.environment, tool, arguments)


@asynccontextmanager
async def bench(folder, timeouts=None, **definition):
    async with Processes.open(None) as processes, Connectors.open(processes, folder, timeouts) as connectors:
        yield Bench(connectors, folder, definition)


async def grows(connector):
    async def grown():
        return "c.grown" in [tool.name for tool in await connector.tools()]

    await connector.call("grow")
    await eventually(grown)

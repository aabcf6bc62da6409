"""Keeps connectors warm: one connection for each, started on first use, replaced when dead or redefined."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from scheduler.config.environment import Environment
from scheduler.config.settings import Connector
from scheduler.processes import Processes
from scheduler.tools.endpoints import Endpoint, Program
from scheduler.tools.tool import Arguments, Result, Tool
from scheduler.tools.wire import SessionExpired, Timeouts, Wire

if TYPE_CHECKING:
    from scheduler.tools.connection import Connection


@dataclass(slots=True, eq=False)
class _Lease:
    connection: "Connection"
    users: int = 0
    idle: asyncio.TimerHandle | None = None


class Connectors:
    def __init__(self, processes: Processes, data_dir: Path, timeouts: Timeouts) -> None:
        self._processes = processes
        self._data_dir = data_dir
        self._timeouts = timeouts
        self._warm: dict[Endpoint, _Lease] = {}
        self._leases: set[_Lease] = set()  # the warm ones, and retired ones that have yet to close

    @classmethod
    @asynccontextmanager
    async def open(
        cls, processes: Processes, data_dir: Path | str, timeouts: Timeouts | None = None
    ) -> AsyncIterator[Self]:
        connectors = cls(processes, Path(data_dir), timeouts or Timeouts())
        try:
            yield connectors
        finally:
            for endpoint in list(connectors._warm):
                connectors._retire(endpoint)
            for lease in connectors._leases:
                lease.connection.close()
            await asyncio.gather(*(lease.connection.life for lease in connectors._leases))

    async def tools(self, name: str, connector: Connector, environment: Environment) -> tuple[Tool, ...]:
        """The connector's tools: the same objects for as long as they are unchanged. Raises NotReady or Unreachable."""
        endpoint = Endpoint.of(name, connector, environment)
        # Only here, where a run begins. An older run's calls keep its definition, and must not unseat the new one.
        for outdated in [other for other in self._warm if other.name == name and other != endpoint]:
            self._retire(outdated)
        try:
            return await self._tools(endpoint)
        except SessionExpired:
            return await self._tools(endpoint)

    async def call(
        self, name: str, connector: Connector, environment: Environment, tool: Tool, arguments: Arguments
    ) -> Result:
        """Raises NotReady or Unreachable only if the connector certainly did not act, and Lost if it may have."""
        endpoint = Endpoint.of(name, connector, environment)
        try:
            return await self._call(endpoint, tool, arguments)
        except SessionExpired:
            return await self._call(endpoint, tool, arguments)

    async def _tools(self, endpoint: Endpoint) -> tuple[Tool, ...]:
        with self._borrow(endpoint) as connection:
            return await connection.tools()

    async def _call(self, endpoint: Endpoint, tool: Tool, arguments: Arguments) -> Result:
        with self._borrow(endpoint) as connection:
            return await connection.call(tool, arguments)

    @contextmanager
    def _borrow(self, endpoint: Endpoint) -> Iterator["Connection"]:
        if endpoint in self._warm and not self._warm[endpoint].connection.usable:
            self._retire(endpoint)
        lease = self._warm.get(endpoint) or self._start(endpoint)
        lease.users += 1
        if lease.idle:
            lease.idle.cancel()
        try:
            yield lease.connection
        finally:
            lease.users -= 1
            if not lease.users:
                self._rest(lease)

    def _rest(self, lease: _Lease) -> None:
        endpoint = lease.connection.endpoint
        if self._warm.get(endpoint) is not lease:
            lease.connection.close()
        elif lease.connection.usable:
            lease.idle = asyncio.get_running_loop().call_later(self._timeouts.idle, self._retire, endpoint)
        else:
            self._retire(endpoint)

    def _retire(self, endpoint: Endpoint) -> None:
        """Give the connection no new work, and close it once its calls in flight have ended."""
        lease = self._warm.pop(endpoint)
        if lease.idle:
            lease.idle.cancel()
        if not lease.users:
            lease.connection.close()

    def _start(self, endpoint: Endpoint) -> _Lease:
        from scheduler.tools.connection import Connection

        # A program that is on its way out may still hold a port or a lock that its successor needs.
        predecessors = [
            other.life
            for other in (lease.connection for lease in self._leases)
            if other.closing and other.endpoint.name == endpoint.name and isinstance(other.endpoint.target, Program)
        ]
        lease = _Lease(Connection(endpoint, self._wire(endpoint), self._timeouts, predecessors))
        self._warm[endpoint] = lease
        self._leases.add(lease)
        lease.connection.life.add_done_callback(lambda _: self._leases.discard(lease))
        return lease

    def _wire(self, endpoint: Endpoint) -> Wire:
        if isinstance(endpoint.target, Program):
            from scheduler.tools.stdio import StdioWire

            return StdioWire(endpoint.name, endpoint.target, self._processes)
        from scheduler.tools.http import HttpWire

        return HttpWire(endpoint.name, endpoint.target, self._data_dir)

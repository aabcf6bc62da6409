"""The daemon's open connections to models. A provider's SDK is imported on first use, off the event loop."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from scheduler.agent import providers
from scheduler.agent.claude import checked_claude
from scheduler.agent.conversation import Conversation, Offered
from scheduler.config.environment import Environment
from scheduler.config.settings import Model
from scheduler.errors import NotReady
from scheduler.processes import Processes

if TYPE_CHECKING:
    from scheduler.agent.endpoint import Endpoint


@dataclass(frozen=True, slots=True)
class Link:
    """A model that is ready to be asked."""

    endpoint: Endpoint
    model: Model

    def converse(self, instructions: str, tools: Sequence[Offered]) -> Conversation:
        return Conversation(self.endpoint, self.model, instructions, tools)

    async def probe(self) -> None:
        """Spend a few tokens to prove that the key and the model's name are good. Raises as `ask` does."""
        conversation = self.converse("Answer in one word.", ())
        conversation.say("Ready?")
        await conversation.ask(max_tokens=64, timeout=60)


class Models:
    def __init__(self, processes: Processes, data_dir: Path, clients: AsyncExitStack) -> None:
        self._processes = processes
        self._data_dir = data_dir
        self._clients = clients
        self._endpoints: dict[providers.Access, Endpoint] = {}
        self._opening = asyncio.Lock()

    @classmethod
    @asynccontextmanager
    async def open(cls, processes: Processes, data_dir: Path) -> AsyncIterator[Self]:
        providers.chatgpt_sign_in(data_dir)  # a command may print that file before any model has read it
        async with AsyncExitStack() as clients:
            yield cls(processes, data_dir, clients)

    async def connect(self, model: Model, environment: Environment) -> Link:
        """Raises NotReady for whatever can be seen to be missing without a request."""
        access = providers.resolve(model, environment)
        if access not in self._endpoints:
            async with self._opening:
                if access not in self._endpoints:
                    self._endpoints[access] = await self._open(access)
        return Link(self._endpoints[access], model)

    async def _open(self, access: providers.Access) -> Endpoint:
        if lack := await asyncio.to_thread(providers.lacking, access.provider, self._data_dir):
            raise NotReady(lack)
        program = await checked_claude(self._processes, self._data_dir) if access.provider == "claude-agent" else None
        endpoint = await asyncio.to_thread(_build, access, self._data_dir, program)
        await self._clients.enter_async_context(endpoint.client)
        return endpoint


def _build(access: providers.Access, data_dir: Path, program: Path | None) -> Endpoint:
    from scheduler.agent.clients import build_client
    from scheduler.agent.endpoint import Endpoint

    return Endpoint(access, build_client(access, data_dir, program))

"""Holds `claude` to one model call for each request, and ends its process with the conversation.

Left to itself the program asks the model again, at a cost that no budget would see: when it is closed politely while
it waits for a tool's result, when an answer is cut short, and when it does not know a tool. So whenever it cannot
simply wait for our next request it is killed, and that request replays the history into a new process.
"""

import asyncio
import shlex
import signal
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from pydantic_ai.messages import ModelMessage, ModelResponse, ToolReturnPart
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.claude_agent import ClaudeAgentModel
from pydantic_ai.profiles import ModelProfile
from pydantic_ai.providers.claude_agent import ClaudeAgentProvider
from pydantic_ai.settings import ModelSettings

from scheduler.reaper import signal_group


class Claude(ClaudeAgentModel):
    def __init__(self, name: str, shim: Path) -> None:
        super().__init__(name, provider=ClaudeAgentProvider(cli_path=shim))
        self._shim = shim

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Model]:
        """A model for one conversation. The program can only use the prompt cache while its process lives."""
        with tempfile.TemporaryDirectory(dir=self._shim.parent) as folder:
            async with _Session(self.model_name, self.profile, self._shim, Path(folder)) as session:
                try:
                    yield session
                finally:
                    session.kill()

    async def request(
        self, messages: list[ModelMessage], settings: ModelSettings | None, parameters: ModelRequestParameters
    ) -> ModelResponse:
        async with self.session() as session:
            return await session.request(messages, settings, parameters)


class _Session(ClaudeAgentModel):
    def __init__(self, name: str, profile: ModelProfile, shim: Path, folder: Path) -> None:
        # The SDK hides the pid, so a launcher notes it.
        launcher, self._pid = folder / "claude", folder / "pid"
        script = f'#!/bin/sh\necho $$ > {shlex.quote(str(self._pid))}\nexec {shlex.quote(str(shim))} "$@"\n'
        launcher.write_text(script, encoding="utf-8")
        launcher.chmod(0o700)
        super().__init__(name, provider=ClaudeAgentProvider(cli_path=launcher, cwd=shim.parent), profile=profile)
        self._generation = 0
        self._started_with: ModelSettings | None = None

    def kill(self) -> None:
        self._generation += 1
        with suppress(FileNotFoundError, ValueError):  # none has started
            signal_group(int(self._pid.read_bytes()), signal.SIGKILL)
            self._pid.unlink()

    async def request(
        self, messages: list[ModelMessage], settings: ModelSettings | None, parameters: ModelRequestParameters
    ) -> ModelResponse:
        only_results = all(isinstance(part, ToolReturnPart) for part in messages[-1].parts)
        if settings != self._started_with or not only_results:
            self.kill()
            self._started_with = settings
        # The provider keeps one process for each conversation id.
        messages = [*messages[:-1], replace(messages[-1], conversation_id=str(self._generation))]
        # In a task of its own, so that a cancellation reaches the kill before it reaches the SDK's polite close.
        asking = asyncio.create_task(super().request(messages, settings, parameters))
        try:
            response = await asyncio.shield(asking)
        except BaseException:
            self.kill()
            asking.cancel()
            await asyncio.gather(asking, return_exceptions=True)
            raise
        if not _waits_for_us(response, parameters):
            self.kill()
        return response


def _waits_for_us(response: ModelResponse, parameters: ModelRequestParameters) -> bool:
    known = all(call.tool_name in parameters.tool_defs for call in response.tool_calls)
    return response.finish_reason == "tool_call" and known

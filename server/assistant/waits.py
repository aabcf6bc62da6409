"""Calls that wait for a run over HTTP, where no bridge would carry them to the next daemon."""

import asyncio
import os
from dataclasses import replace

from server.assistant.runs import GetRun, RunAgent
from server.assistant.tool import Call, JsonObject, Tool


class Waits:
    def __init__(self) -> None:
        self._open: set[asyncio.Timeout] = set()

    async def answer(self, tool: Tool, call: Call, given: RunAgent | GetRun) -> JsonObject:
        # Named, so that asking again without the wait finds the run that the first asking made.
        call = replace(call, caller=replace(call.caller, request=os.urandom(12).hex()))
        wait = asyncio.timeout(None)
        try:
            async with wait:
                self._open.add(wait)
                return await tool.handler(call, given)
        except TimeoutError:
            return await tool.handler(call, given.model_copy(update={"wait_seconds": 0}))
        finally:
            self._open.discard(wait)

    def end(self) -> None:
        """The daemon is about to go: each caller gets its run as it stands, and so the id to ask for later."""
        while self._open:
            self._open.pop().reschedule(0)

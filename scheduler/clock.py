"""The wall clock, as an object so that tests can move it."""

import asyncio
import time
from contextlib import suppress

# Timers stand still while a machine sleeps and ignore a clock that is set, so long waits look at the wall clock.
GLANCE = 5.0


class Clock:
    def now(self) -> float:
        return time.time()

    async def wait(self, until: float, event: asyncio.Event | None = None) -> None:
        """Return at the instant `until`, or as soon as `event` is set."""
        event = event or asyncio.Event()
        while not event.is_set() and (left := until - self.now()) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(left, GLANCE)):
                    await event.wait()

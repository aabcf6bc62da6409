"""The wall clock, as an object so that tests can move it."""

import asyncio
import time
from contextlib import suppress

# Timers stand still while a machine sleeps and ignore a clock that is set, so long waits look at the wall clock.
GLANCE = 5.0
CORRECTION = 3 * 3_600.0  # as in cron: a clock that is set back further than this was wrong before


class Clock:
    def now(self) -> float:
        return time.time()

    async def wait(self, until: float, event: asyncio.Event | None = None) -> None:
        """Return at the instant `until`, when `event` is set, or when the clock has been set far back."""
        event = event or asyncio.Event()
        earliest = self.now() - CORRECTION
        while not event.is_set() and earliest < self.now() < until:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(until - self.now(), GLANCE)):
                    await event.wait()

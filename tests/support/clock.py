"""A clock that stands still until a test moves it."""

import asyncio
from datetime import datetime

from scheduler.clock import CORRECTION, Clock
from tests.support.waiting import eventually

START = "2030-01-07T08:00:00Z"  # a Monday


def instant(when):
    """Epoch seconds, from those or from ISO 8601 text with an offset."""
    return datetime.fromisoformat(when).timestamp() if isinstance(when, str) else when


class FakeClock(Clock):
    def __init__(self, start=START):
        self._now = instant(start)
        self._sleepers = {}

    def now(self):
        return self._now

    @property
    def alarms(self):
        """The instants that something is waiting for, earliest first."""
        return sorted(until for until, _ in self._sleepers.values())

    def advance(self, seconds):
        self.set(self._now + seconds)

    def set(self, when):
        self._now = instant(when)
        for woken, (until, earliest) in self._sleepers.items():
            if not earliest < self._now < until and not woken.done():
                woken.set_result(None)

    async def skip(self, within):
        """Once something waits for an instant at most `within` seconds ahead, go there. Returns the seconds skipped."""
        ahead = await eventually(lambda: [at - self._now for at in self.alarms if 0 < at - self._now <= within])
        self.advance(ahead[0])
        return ahead[0]

    async def wait(self, until, event=None):
        event = event or asyncio.Event()
        if event.is_set() or self._now >= until:
            return
        woken, signalled = asyncio.get_running_loop().create_future(), asyncio.ensure_future(event.wait())
        self._sleepers[woken] = (until, self._now - CORRECTION)
        try:
            await asyncio.wait((woken, signalled), return_when=asyncio.FIRST_COMPLETED)
        finally:
            del self._sleepers[woken]
            signalled.cancel()

"""Trying again, visibly, when a model or a connector does not answer."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from scheduler.agent.endings import Ended, Postponed, failed
from scheduler.agent.journal import Journal
from scheduler.config.values import format_duration
from scheduler.errors import Offline, Unreachable
from storage.steps import Kind

T = TypeVar("T")
PERSISTENCE = 120.0
FIRST_DELAY = 1.0
LONGEST_DELAY = 30.0
LONGEST_ASKED = 6  # how often a provider's own Retry-After is obeyed once the two minutes are over


async def persist(journal: Journal, agent: str | None, attempt: Callable[[], Awaitable[T]]) -> T:
    """Call `attempt` until it is answered. Offline passes through while the run has done nothing: it can wait."""
    first_failure: float | None = None
    delay, waited, obeyed = FIRST_DELAY, 0.0, 0
    while True:
        try:
            return await attempt()
        except Unreachable as error:
            if isinstance(error, Offline) and not journal.acted:
                raise
            cause = journal.scrub(str(error))
            # Not by the wall clock: the time for which a machine slept was not spent trying.
            first_failure = first_failure or journal.seconds
            left = PERSISTENCE - max(waited, journal.seconds - first_failure)
            obeyed += left <= 0
            wait = max(error.retry_after or 0, min(delay, left))
            if wait <= 0 or obeyed > LONGEST_ASKED:
                raise Ended(failed("unreachable", f"{cause} It did not answer in two minutes of trying.")) from error
            if journal.seconds + wait > journal.job.automation.budget.time:
                message = f"{cause} Waiting {format_duration(round(wait))} more would pass the run's budget.time."
                raise Ended(failed("budget_time", message)) from error
        journal.add(Kind.EVENT, agent, text=f"{cause} Trying again in {format_duration(max(round(wait), 1))}.")
        await journal.proceed(lambda tx, run: None)
        await journal.clock.wait(journal.clock.now() + wait, journal.stopping)
        if journal.stopping.is_set():
            raise Postponed
        delay, waited = min(delay * 2, LONGEST_DELAY), waited + wait

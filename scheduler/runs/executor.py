"""Carries an admitted run to its end, or to the next point where it must wait."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from scheduler.agent import budget, outcomes
from scheduler.agent.endings import Ended, Ending, NeedsApproval, Postponed, failed
from scheduler.agent.journal import Job, Journal
from scheduler.agent.readiness import Means
from scheduler.clock import Clock
from scheduler.config.secrets import Scrubber
from scheduler.errors import NotReady, Offline
from scheduler.runs import lifecycle, recovery, stages
from storage import runs
from storage.database import Tx
from storage.runs import Run, Superseded
from storage.store import Store

log = logging.getLogger(__name__)
Conclusion = Callable[[Tx, Run], Run]


class Executor:
    def __init__(self, store: Store, clock: Clock, means: Means, scrub: Scrubber) -> None:
        self.means = means
        self.scrub = scrub
        self.stopping = asyncio.Event()  # once set, each run goes back to the queue at its next step
        self._store = store
        self._clock = clock
        self._interrupts: set[Callable[[], None]] = set()

    def interrupt_all(self) -> None:
        """Cut short the calls in flight, too."""
        for interrupt in self._interrupts:
            interrupt()

    async def execute(self, job: Job) -> None:
        journal = Journal(job, self._store, self._clock, self.scrub, self.stopping)
        with suppress(Superseded):
            conclusion = await self._attempt(journal)

            def conclude(tx: Tx, run: Run) -> Run:
                recovery.online(tx, run)
                return conclusion(tx, run)

            try:
                await journal.commit(conclude)
            except Superseded:
                raise
            except Exception as error:
                # A fault in what follows from a run's end must not leave it holding its slot.
                await self._store.write(lifecycle.finish, journal.run, self._fault(journal, error))

    async def _attempt(self, journal: Journal) -> Conclusion:
        try:
            ending = await self._perform(journal)
        except NeedsApproval:
            return lifecycle.await_approval
        except Postponed:
            return lifecycle.requeue
        except Offline as error:
            return partial(recovery.offline, cause=self.scrub(str(error)))
        except NotReady as error:
            ending = failed("not_ready", self.scrub(str(error)))
        except Ended as ended:
            ending = ended.ending
        except Superseded:
            raise
        except Exception as error:
            ending = self._fault(journal, error)
        if ending.output is None:
            ending = replace(ending, output=outcomes.so_far(journal.steps))
        return partial(lifecycle.finish, ending=ending)

    async def _perform(self, journal: Journal) -> Ending:
        allowed = journal.job.automation.budget
        scope = asyncio.timeout(allowed.time - journal.seconds)
        interrupted = False

        def interrupt() -> None:
            nonlocal interrupted
            if not scope.expired():
                interrupted = True
                scope.reschedule(0)

        self._interrupts.add(interrupt)
        try:
            with self._store.signals.listen(runs.cancel_topic(journal.run.id), interrupt):
                async with scope:
                    return await stages.perform(journal, self.means)
        except TimeoutError:
            if interrupted:
                raise Postponed from None
            return budget.out_of_time(allowed, "The run")
        finally:
            self._interrupts.remove(interrupt)

    def _fault(self, journal: Journal, error: Exception) -> Ending:
        log.error("Run %s met a fault", journal.run.label, exc_info=error)
        cause = self.scrub(f"{type(error).__name__}: {error}")
        return failed("internal_error", f"Watchbill met a fault of its own ({cause}). Its log has the details.")

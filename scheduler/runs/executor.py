"""Carries an admitted run to its end, or to the next point where it must wait."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from scheduler.agent import budget, outcomes
from scheduler.agent.endings import Ended, Ending, NeedsApproval, Postponed, failed
from scheduler.agent.journal import STORE_RETRY, Job, Journal
from scheduler.agent.readiness import Means
from scheduler.clock import Clock
from scheduler.config.secrets import Scrubber
from scheduler.errors import NotReady, Offline
from scheduler.runs import command, faults, lifecycle, recovery, stages
from storage import runs
from storage.database import StoreError, Tx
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

    def prepare(self, tx: Tx, job: Job) -> Job:
        """Let a command pass the gate in the commit that admits its run, which saves a sync."""
        return replace(job, steps=[command.intend(tx, self._journal(job))]) if command.comes_first(job) else job

    def _journal(self, job: Job) -> Journal:
        return Journal(job, self._store, self._clock, self.scrub, self.stopping)

    async def execute(self, job: Job) -> None:
        journal = self._journal(job)
        with suppress(Superseded):
            conclusion = await self._attempt(journal)

            def conclude(tx: Tx, run: Run) -> Run:
                recovery.online(tx, run)
                return conclusion(tx, run)

            try:
                await journal.commit(conclude)
            except Superseded:
                raise
            except Exception:
                # The fault may lie in a step that cannot be stored, so the journal is left out of this.
                log.exception("Run %s met a fault", journal.run.label)
                await journal.write(lambda tx: faults.fail(tx, journal.run, outcomes.so_far(journal.steps)))

    async def _attempt(self, journal: Journal) -> Conclusion:
        try:
            ending = await self._perform(journal)
        except NeedsApproval:
            return lifecycle.await_approval
        except Postponed:
            return lifecycle.requeue
        except StoreError:  # a read; writes are waited out
            await asyncio.sleep(STORE_RETRY)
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
            log.exception("Run %s met a fault", journal.run.label)
            cause = self.scrub(f"{type(error).__name__}: {error}")
            ending = failed("internal_error", f"Watchbill met a fault of its own ({cause}). Its log has the details.")
        return partial(lifecycle.finish, ending=outcomes.completed(ending, journal.steps))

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

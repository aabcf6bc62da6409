"""A running run's record. Steps gather here, and are committed before anything outside is asked or done."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from scheduler.agent.budget import Used
from scheduler.agent.endings import Postponed
from scheduler.clock import Clock
from scheduler.config import registry
from scheduler.config.automation import Automation
from scheduler.config.secrets import Scrubber
from scheduler.config.settings import Settings
from scheduler.config.values import Effect
from storage import issues, marks, runs, spend, steps
from storage.database import StoreError, Tx
from storage.runs import Run
from storage.steps import UNSETTLED, Decision, Kind, Step
from storage.store import Store

T = TypeVar("T")
log = logging.getLogger(__name__)
STORE_RETRY = 1.0
SPENDING = (Kind.TURN, Kind.FILTER)


@dataclass(frozen=True, slots=True)
class Job:
    """All that it takes to start or continue a run."""

    run: Run
    automation: Automation
    settings: Settings
    context: str | None
    input: str | None
    observing: bool  # it or one of its agents only proposes, so it has marks of its own
    last_success: float | None
    follows_up: bool  # it answers a comment on its issue
    steps: list[Step]

    @classmethod
    def load(cls, tx: Tx, run: Run) -> "Job":
        texts, automation = runs.texts(tx, run.id), registry.definition(tx, run.definition)
        observing = bool(run.observing) or any(agent.observe_only for agent in automation.agents)
        return cls(
            run,
            automation,
            registry.settings(tx),
            texts.get("context"),
            texts.get("input"),
            observing,
            marks.last_success(tx, run.automation, observing),
            bool(run.issue) and issues.is_follow_up(tx, run.id),
            steps.of_run(tx, run.id) if run.attempt > 1 else [],
        )


class Journal:
    def __init__(self, job: Job, store: Store, clock: Clock, scrub: Scrubber, stopping: asyncio.Event) -> None:
        self.job = job
        self.run = job.run
        self.store = store
        self.clock = clock
        self.scrub = scrub
        self.stopping = stopping
        self.steps: list[Step] = []
        self.used = Used()
        self.acted = False
        self._unsaved: list[Step] = []
        self._origin = time.monotonic() - job.run.seconds  # this clock stands still while the machine sleeps
        for step in job.steps:
            self.keep(step)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._origin

    def draft(self, kind: Kind, agent: str | None, **details: Any) -> Step:
        """The next step, not yet part of the record."""
        return Step(len(self.steps) + 1, kind, agent, self.clock.now(), self.seconds, **details)

    def add(self, kind: Kind, agent: str | None, **details: Any) -> Step:
        return self.put(self.draft(kind, agent, **details))

    def put(self, step: Step) -> Step:
        """Add or settle a step, to be saved with the next commit."""
        self._unsaved.append(step)
        return self.keep(step)

    def keep(self, step: Step) -> Step:
        """Take note of a step that is stored already."""
        if step.number <= len(self.steps):
            self.steps[step.number - 1] = step
            return step
        self.steps.append(step)
        if step.kind in SPENDING:
            self.used = self.used.plus(step)
        # Reading can be done again from the start; spending, asking a person and changing things cannot.
        only_read = step.effect == Effect.READ and step.decision != Decision.WAITING
        self.acted |= step.kind in SPENDING or (step.kind == Kind.CALL and not only_read)
        return step

    async def proceed(self, operation: Callable[[Tx, Run], T]) -> T:
        """Commit, as the condition for doing more. Raises Postponed if the run or the daemon is told to stop."""
        if self.stopping.is_set():
            raise Postponed

        def unless_cancelled(tx: Tx, run: Run) -> T:
            if run.cancelled_by:
                raise Postponed
            return operation(tx, run)

        return await self.commit(unless_cancelled)

    async def commit(self, operation: Callable[[Tx, Run], T]) -> T:
        """Save the gathered steps together with `operation`. Raises Superseded if the run is no longer ours."""
        unsaved, used = tuple(self._unsaved), self.used
        columns = {"seconds": self.seconds, "begun": self.run.begun or self.acted, "steps": used.steps, "usd": used.usd}
        columns |= {"input_tokens": used.input_tokens, "output_tokens": used.output_tokens}
        if any(step.kind in SPENDING or step.decision not in (None, *UNSETTLED) for step in unsaved):
            columns["stalls"] = 0

        def save(tx: Tx) -> tuple[Run, T]:
            run = runs.update(tx, self.run, **columns)
            for step in unsaved:
                if steps.put(tx, run.id, step) and step.kind in SPENDING:
                    spend.add(tx, run.automation, step.input_tokens + step.output_tokens, step.usd or 0.0)
            return run, operation(tx, run)

        self.run, result = await self.write(save)
        del self._unsaved[: len(unsaved)]
        return result

    async def write(self, save: Callable[[Tx], T]) -> T:
        """What was done must be recorded, so a full disk or a database that is down is waited out."""
        complained = False
        while True:
            try:
                return await self.store.write(save)
            except StoreError as error:
                if not complained:
                    log.warning("Run %s waits for the store: %s", self.run.label, error)
                    complained = True
                await asyncio.sleep(STORE_RETRY)

"""The queue, driven at random through its own operations on a clock that the test holds."""

import sqlite3
from collections import Counter
from dataclasses import replace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from scheduler.agent.endings import failed, succeeded
from scheduler.config.loading import load
from scheduler.runs import admission, lifecycle, recovery
from scheduler.runs.lifecycle import Order
from scheduler.service.approvals import answer
from scheduler.triggers import registration
from storage import automations, issues, migrations, runs, steps
from storage.database import Tx
from storage.runs import Outcome, Priority, Status, Trigger
from storage.steps import Decision, Kind, Step

SLOTS = 3
FILE = f"""
[server]
slots = {SLOTS}
[automations]
single = {{ command = "true", patience = "10m", approval_timeout = "20m", mode = "create_issue" }}
patient = {{ command = "true", patience = "forever" }}
many = {{ command = "true", patience = "5m", overlap = true }}
other = {{ command = "true" }}
"""
LOADED = load("/nowhere/config.toml", text=FILE)
names = st.sampled_from(sorted(LOADED.automations))
picks = st.integers(0, 50)


class Queue(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.connection = sqlite3.connect(":memory:")
        self.tx = Tx(self.connection, 1e9)
        self.accepted, self.ended, self.alarm = 0, {}, None
        migrations.migrate(self.tx)
        valid = {name: (each, each.dump()) for name, each in LOADED.automations.items()}
        registration.register(self.tx, LOADED.settings.dump(), valid, ())

    def teardown(self):
        self.connection.close()

    def having(self, *statuses):
        return [run for run in runs.page(self.tx, limit=10_000) if not statuses or run.status in statuses]

    def one(self, pick, *statuses):
        found = self.having(*statuses)
        return found[pick % len(found)]

    def commit(self):
        """As the dispatcher does at the end of each commit that changed the queue."""
        admitted = admission.admit(self.tx)
        self.alarm = admitted.alarm
        for run in (job.run for job in admitted.jobs):
            assert run.deadline is None or run.deadline > self.tx.now
            assert run.priority != Priority.AUTOMATIC or not automations.require(self.tx, run.automation).paused

    @rule(name=names, manual=st.booleans(), count=st.integers(1, 3))
    def enqueue(self, name, manual, count):
        order = Order(Trigger.MANUAL, "owner", "owner") if manual else Order(Trigger.WEBHOOK, "webhook")
        for _ in range(count):
            lifecycle.enqueue(self.tx, automations.require(self.tx, name), order)
        self.accepted += count
        self.commit()

    @precondition(lambda self: self.having(Status.RUNNING))
    @rule(pick=picks, how=st.sampled_from(["done", "failed", "ask", "offline", "postponed"]))
    def stop_working(self, pick, how):
        run = self.one(pick, Status.RUNNING)
        if how == "ask":
            number = len(steps.of_run(self.tx, run.id)) + 1
            call = steps.unsettled(self.tx, run.id) or Step(number, Kind.CALL, None, self.tx.now, tool="command")
            steps.put(self.tx, run.id, replace(call, decision=Decision.WAITING))
            lifecycle.await_approval(self.tx, run)
        elif how == "offline":
            recovery.offline(self.tx, run, "No network.")
        elif how == "postponed":
            lifecycle.requeue(self.tx, run)
        else:
            lifecycle.finish(self.tx, run, succeeded(Outcome.DONE, "ok") if how == "done" else failed("test", "No."))
        self.commit()

    @precondition(lambda self: self.having(Status.AWAITING_INPUT))
    @rule(pick=picks, approve=st.booleans())
    def decide(self, pick, approve):
        answer(self.tx, self.one(pick, Status.AWAITING_INPUT), "owner", approve, None)
        self.commit()

    @precondition(lambda self: self.accepted)
    @rule(pick=picks)
    def cancel(self, pick):
        lifecycle.cancel(self.tx, self.one(pick), "owner")
        self.commit()

    @rule(name=names, paused=st.booleans())
    def pause(self, name, paused):
        automations.set_paused_by(self.tx, name, "command" if paused else None)
        registration.apply(self.tx, name)
        self.commit()

    @rule(seconds=st.sampled_from([1, 200, 400, 1_500, 300_000]))
    def wait(self, seconds):
        self.tx.now += seconds
        if self.alarm is not None and self.alarm <= self.tx.now:
            admission.sweep(self.tx)
            self.commit()

    @rule()
    def crash(self):
        recovery.recover_all(self.tx)
        admission.sweep(self.tx)
        self.commit()

    @invariant()
    def slots_and_overlap_hold(self):
        running = Counter(run.automation for run in self.having(Status.RUNNING))
        assert running.total() <= SLOTS
        assert all(count == 1 for name, count in running.items() if name != "many")

    @invariant()
    def nothing_waits_past_its_deadline_and_nothing_begun_expires(self):
        for run in self.having(Status.QUEUED, Status.AWAITING_INPUT):
            assert run.deadline is None or run.deadline > self.tx.now
        assert not any(run.begun for run in self.having(Status.SKIPPED))

    @invariant()
    def no_slot_is_idle_while_a_run_could_use_it(self):
        if len(self.having(Status.RUNNING)) < SLOTS:
            for run in self.having(Status.QUEUED):
                assert admission.why_queued(self.tx, run)[1], run

    @invariant()
    def no_run_is_lost_and_none_changes_after_its_end(self):
        every = self.having()
        assert len(every) == self.accepted
        assert all(self.ended.setdefault(run.id, run) == run for run in every if run.finished_at)
        queued = Counter(run.automation for run in every if run.status == Status.QUEUED)
        assert all(entry.queued == queued[entry.name] for entry in automations.every(self.tx))

    @invariant()
    def a_run_and_its_issue_agree(self):
        expected = {"queued": {"todo"}, "running": {"in_progress"}, "awaiting_input": {"in_progress"}}
        expected |= {"succeeded": {"in_review"}, "cancelled": {"cancelled"}}
        for run in (each for each in self.having() if each.automation == "single"):
            assert issues.require(self.tx, run.issue).status in expected.get(run.status, {"blocked", "cancelled"})


TestQueue = Queue.TestCase
TestQueue.settings = settings(max_examples=60, stateful_step_count=50)

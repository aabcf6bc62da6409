import asyncio

import pytest

from scheduler.errors import Forbidden, Full, NotFound, Refusal
from scheduler.runs import admission, executor, lifecycle
from scheduler.service import automations, health, runs
from scheduler.service.caller import OWNER, Caller, Role
from scheduler.workspace import tracking
from storage import marks
from storage.database import StoreError
from tests.support.running import ASSISTANT, HELD, fire, history, hourly, look, reaches, run, settled, verdict
from tests.support.waiting import alive, eventually

SLOW = f"[automations.slow]\ncommand = {HELD}\n"
ECHO = '[automations.echo]\ncommand = "cat"\nexpose = true\n'


async def start(core, name, context=None):
    return await runs.start(core, OWNER, name, context)


async def statuses(core, *run_ids):
    return [(await look(core, each)).status for each in run_ids]


async def test_one_automation_runs_one_at_a_time_while_another_starts_at_once(cores):
    async with cores.open(SLOW + ECHO) as core:
        first, second = await start(core, "slow", "a"), await start(core, "slow", "b")
        assert (await run(core, "echo", context="hello")).output == "hello"
        assert await statuses(core, first, second) == ["running", "queued"]
        assert "overlap is off" in (await look(core, second)).message
        for name in "ab":
            (cores.folder / name).touch()
        assert [(await settled(core, each)).output for each in (first, second)] == ["a\n", "b\n"]


async def test_overlap_lets_runs_share_the_slots_and_no_more(cores):
    async with cores.open(SLOW + "overlap = true", server="slots = 2") as core:
        started = [await start(core, "slow") for _ in range(3)]
        assert await statuses(core, *started) == ["running", "running", "queued"]
        (cores.folder / "go").touch()
        assert (await settled(core, started[2])).status == "succeeded"


async def test_manual_runs_go_first_and_automations_take_turns(cores):
    logging = "".join(f'[automations.{name}]\ncommand = "printf {name} >> order"\noverlap = true\n' for name in "abc")
    async with cores.open(SLOW + logging + hourly("c"), server="slots = 1") as core:
        await start(core, "slow")
        cores.clock.advance(3600)
        (scheduled,) = await history(core, "c", 1)
        for name in "aaabb":
            await start(core, name)
        (cores.folder / "go").touch()
        await settled(core, scheduled.run_id)
        assert (cores.folder / "order").read_text() == "ababac"


async def test_a_run_that_waits_past_its_patience_is_skipped_and_a_running_one_is_not(cores):
    async with cores.open(SLOW + 'patience = "10m"') as core:
        first, second = await start(core, "slow"), await start(core, "slow")
        cores.clock.advance(601)
        assert verdict(await settled(core, second)) == ("skipped", None, "queue_deadline")
        (cores.folder / "go").touch()
        assert (await settled(core, first)).status == "succeeded"


async def test_a_scheduled_run_waits_for_a_manual_one_but_only_half_way_to_the_next(cores):
    async with cores.open(SLOW + 'patience = "forever"' + hourly("slow")) as core:
        await start(core, "slow")
        cores.clock.advance(3600)
        scheduled = (await history(core, "slow", 2))[1]
        assert scheduled.status == "queued"
        cores.clock.advance(1801)
        assert verdict(await settled(core, scheduled.run_id)) == ("skipped", None, "queue_deadline")
        (cores.folder / "go").touch()


async def test_two_hundred_runs_at_once_each_keep_their_own_result(cores):
    async with cores.open(ECHO + "overlap = true", server="slots = 200") as core:
        done = await asyncio.gather(*(run(core, "echo", context=f"number {n}") for n in range(200)))
        assert [each.output for each in done] == [f"number {n}" for n in range(200)]


async def test_cancelling_ends_the_run_with_its_grandchildren(cores):
    async with cores.open("[automations.job]\ncommand = \"sh -c 'sleep 300 & echo $! > pid; wait' & wait\"") as core:
        running, queued = await start(core, "job"), await start(core, "job")
        pid = int(await eventually(lambda: (cores.folder / "pid").exists() and (cores.folder / "pid").read_text()))
        assert (await runs.cancel(core, OWNER, queued)).status == "cancelled"
        await runs.cancel(core, OWNER, running)
        ended = await settled(core, running)
        assert (ended.status, ended.steps[0].decision, alive(pid)) == ("cancelled", "unknown", False)
        assert (await runs.cancel(core, OWNER, running)).finished_at == ended.finished_at


async def test_a_full_queue_refuses_and_names_the_limit(cores, monkeypatch):
    monkeypatch.setattr(lifecycle, "MAX_QUEUED", 2)
    async with cores.open(SLOW) as core:
        for _ in range(3):
            await start(core, "slow")
        with pytest.raises(Full, match="2 queued runs"):
            await start(core, "slow")
        (cores.folder / "go").touch()


async def test_a_repeated_key_gives_the_first_run_for_a_day_and_only_to_its_caller(cores):
    async with cores.open(ECHO) as core:
        first = await runs.start(core, ASSISTANT, "echo", "x", idempotency_key="k")
        assert await runs.start(core, ASSISTANT, "echo", "x", idempotency_key="k") == first
        with pytest.raises(Refusal, match="other arguments"):
            await runs.start(core, ASSISTANT, "echo", "y", idempotency_key="k")
        assert await runs.start(core, OWNER, "echo", "x", idempotency_key="k") != first
        cores.clock.advance(86_401)
        assert await runs.start(core, ASSISTANT, "echo", "x", idempotency_key="k") != first


async def test_what_is_not_exposed_looks_like_what_does_not_exist(cores):
    async with cores.open(ECHO + '[automations.hidden]\ncommand = "echo secret"') as core:
        hidden, shown = await run(core, "hidden"), await run(core, "echo")
        narrow = Caller("key:1", "narrow", Role.ASSISTANT, frozenset({"hidden"}))
        for caller, names in ((ASSISTANT, ["echo"]), (narrow, [])):
            assert [each.name for each in (await automations.page(core, caller)).agents] == names
            assert [each.agent for each in (await runs.page(core, caller)).runs] == names
            for attempt in (runs.get, runs.cancel):
                with pytest.raises(NotFound, match="There is no run"):
                    await attempt(core, caller, hidden.run_id)
            with pytest.raises(NotFound, match=r"no agent 'hidden'\. list_agents"):
                await runs.start(core, caller, "hidden")
        (step,) = (await runs.get(core, ASSISTANT, shown.run_id, steps=True)).steps
        assert (step.tool, step.arguments, step.result) == ("command", None, None)


async def test_paused_stops_triggers_and_assistants_but_not_a_person_or_a_dry_run(cores):
    async with cores.open(ECHO + 'command_effect = "read"' + hourly("echo")) as core:
        await automations.pause(core, OWNER, "echo")
        cores.clock.advance(5 * 3600 + 60)
        with pytest.raises(Forbidden, match="paused"):
            await run(core, "echo", ASSISTANT)
        assert (await run(core, "echo", ASSISTANT, context="x", dry_run=True)).output == "x"
        assert (await run(core, "echo", context="y")).output == "y"
        assert (await automations.resume(core, OWNER, "echo")).trigger["next_run"] == "2030-01-07T14:00:00.000Z"
        assert [each.trigger for each in await history(core, "echo")] == ["manual", "manual"]


async def test_a_paused_automations_queued_runs_wait_until_it_is_resumed(cores):
    async with cores.open(SLOW + hourly("slow")) as core:
        manual = await start(core, "slow")
        cores.clock.advance(3600)
        scheduled = (await history(core, "slow", 2))[1].run_id
        await automations.pause(core, OWNER, "slow")
        (cores.folder / "go").touch()
        await settled(core, manual)
        assert "paused" in (await look(core, scheduled)).message
        await automations.resume(core, OWNER, "slow")
        assert (await settled(core, scheduled)).status == "succeeded"


async def test_resume_takes_paused_out_of_the_file(cores):
    async with cores.open(ECHO + "paused = true\n# A note.\n" + hourly("echo")) as core:
        assert not (await automations.resume(core, OWNER, "echo")).paused
        assert "paused" not in cores.config.read_text()
        assert "# A note." in cores.config.read_text()


async def test_a_removed_automations_runs_are_cancelled_only_if_it_stays_away_a_minute(cores):
    async with cores.open(SLOW + ECHO) as core:
        started = [await start(core, "slow") for _ in range(2)]
        await cores.edit(core, ECHO)
        cores.clock.advance(50)
        await cores.edit(core, SLOW + ECHO)
        cores.clock.advance(50)
        await cores.edit(core, ECHO)
        assert await statuses(core, *started) == ["running", "queued"]
        cores.clock.advance(61)
        assert [(await settled(core, each)).status for each in started] == ["cancelled", "cancelled"]
        assert len(await history(core, "slow")) == 2


async def test_a_queued_run_takes_the_definition_in_force_when_it_starts(cores):
    async with cores.open(SLOW) as core:
        first, second = await start(core, "slow"), await start(core, "slow")
        await reaches(core, first, lambda seen: seen.steps)
        await cores.edit(core, '[automations.slow]\ncommand = "echo new"')
        (cores.folder / "go").touch()
        assert [(await settled(core, each)).output for each in (first, second)] == ["go\n", "new\n"]


async def test_rerun_repeats_the_context_singly_and_by_status(cores):
    async with cores.open('[automations.job]\ncommand = "test -e mended && cat"') as core:
        failures = [await run(core, "job", context=word) for word in ("one", "two")]
        (cores.folder / "mended").touch()
        again = await runs.rerun(core, OWNER, [failures[1].run_id])
        again += await runs.rerun_matching(core, OWNER, "job", "failed", cores.clock.now() - 1)
        assert [(await settled(core, each.run_id)).output for each in again] == ["two", "one", "two"]


async def test_keep_runs_deletes_only_old_finished_runs(cores):
    async with cores.open(ECHO + SLOW, server='keep_runs = "2d"') as core:
        unfinished, old = await start(core, "slow"), await run(core, "echo")
        cores.clock.advance(86_400)
        recent = await run(core, "echo")
        cores.clock.advance(86_400 + 60)

        async def pruned():
            return old.run_id not in [each.run_id for each in await history(core, "echo")]

        await eventually(pruned)
        assert await statuses(core, unfinished, recent.run_id) == ["running", "succeeded"]
        (cores.folder / "go").touch()


async def test_runs_come_in_pages_without_gaps(cores):
    async with cores.open(ECHO) as core:
        made = [(await run(core, "echo")).run_id for _ in range(5)]
        first = await runs.page(core, ASSISTANT, limit=3)
        rest = await runs.page(core, ASSISTANT, limit=3, cursor=first.next_cursor)
        assert ([each.run_id for each in first.runs + rest.runs], rest.next_cursor) == (made[::-1], None)


async def test_an_instance_is_idle_only_with_nothing_scheduled_or_hooked(cores):
    async with cores.open(ECHO) as core:
        assert await health.idle(core, OWNER)
        assert await history(core, "echo") == []
        for trigger in ("[automations.echo.webhook]", hourly("echo")):
            await cores.edit(core, ECHO + trigger)
            assert not await health.idle(core, OWNER)
        assert (await fire(core, "echo", 1)).trigger == "schedule"


async def test_a_run_does_not_name_the_unexposed_automation_that_set_it_off(cores):
    async with cores.open('[automations.hidden]\ncommand = "echo x"\n' + ECHO + 'after = "hidden"') as core:
        await run(core, "hidden")
        (follower,) = await history(core, "echo", 1)
        assert "hidden" in follower.started_by
        assert "hidden" not in repr(await runs.get(core, ASSISTANT, follower.run_id, steps=True))


async def test_a_removed_automations_backlog_is_cancelled_whole_however_long(cores, monkeypatch):
    monkeypatch.setattr(lifecycle, "MAX_QUEUED", 3)
    monkeypatch.setattr(admission, "AT_ONCE", 3)
    async with cores.open(SLOW + ECHO) as core:
        started = [await start(core, "slow") for _ in range(4)]
        await cores.edit(core, ECHO)
        cores.clock.advance(61)
        assert [(await settled(core, each)).status for each in started] == ["cancelled"] * 4


@pytest.mark.parametrize("moment", ["started", "finished"])
async def test_a_fault_in_one_runs_change_of_state_fails_that_run_and_jams_no_other(cores, monkeypatch, moment):
    sound = getattr(tracking, moment)

    def faulty(tx, run, *more):
        if run.automation == "slow":
            tx.run("INSERT INTO chains (source, follower) VALUES ('slow', 'no such automation')")
        return sound(tx, run, *more)

    monkeypatch.setattr(tracking, moment, faulty)
    async with cores.open(SLOW + 'patience = "10m"\n' + ECHO, server="slots = 1") as core:
        first, expiring = await start(core, "slow"), await start(core, "slow")
        other = await start(core, "echo", "x")
        cores.clock.advance(601)
        assert (await settled(core, expiring)).reason == "internal_error"
        (cores.folder / "go").touch()
        assert (await settled(core, first)).reason == "internal_error"
        assert (await settled(core, other)).output == "x"


async def test_a_run_goes_on_when_the_store_could_not_be_read_for_a_moment(cores, monkeypatch):
    outages = [StoreError("The database is restarting.")]

    def baseline(*_):
        if outages:
            raise outages.pop()

    monkeypatch.setattr(marks, "baseline", baseline)
    monkeypatch.setattr(executor, "STORE_RETRY", 0)
    async with cores.open('[automations.job]\ncommand = "echo once >> log; cat log"\nonly_if_changed = true') as core:
        ended = await run(core, "job")
    assert (ended.outcome, ended.output, outages) == ("done", "once\n", [])


async def test_a_run_made_while_the_clock_was_years_ahead_keeps_no_other_from_being_deleted(cores):
    async with cores.open(ECHO, server='keep_runs = "2d"') as core:
        today = cores.clock.now()
        cores.clock.set("2035-01-01T00:00:00Z")
        await run(core, "echo")
        cores.clock.set(today)
        await run(core, "echo")
    cores.clock.advance(3 * 86_400)
    async with cores.open() as core:

        async def pruned():
            return len(await history(core, "echo")) == 1

        await eventually(pruned)

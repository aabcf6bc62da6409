import pytest

from scheduler.service import automations, health
from scheduler.service.caller import OWNER
from scheduler.workspace import tracking
from tests.support.running import ASSISTANT, fire, history, hourly, run, settled, verdict
from tests.support.waiting import eventually

JOB = '[automations.job]\ncommand = "echo ran"\nexpose = true\n'
OTHER = '\n[automations.other]\ncommand = "echo other"\n'


def scheduled(when, zone="UTC", keys=""):
    return f'{JOB}[automations.job.schedule]\n{when}\ntimezone = "{zone}"\n{keys}\n'


async def trigger(core):
    return (await automations.get(core, OWNER, "job")).trigger


async def story(core, count):
    ended = [await settled(core, each.run_id) for each in await history(core, "job", count)]
    return [(each.scheduled_for[:16], each.reason or each.outcome) for each in ended]


async def test_each_occurrence_runs_once_across_restarts_and_manual_runs(cores):
    async with cores.open(JOB + hourly()) as core:
        first = await fire(core, "job", 1)
        assert (first.trigger, first.output, first.scheduled_for) == ("schedule", "ran\n", "2030-01-07T09:00:00.000Z")
    async with cores.open() as core:
        await run(core, "job")
        assert (await fire(core, "job", 3)).scheduled_for == "2030-01-07T10:00:00.000Z"
        assert len(await history(core, "job")) == 3


async def test_an_edit_in_the_evening_fires_the_next_morning(cores):
    cores.clock.set("2030-01-07T22:37:00-05:00")
    async with cores.open(JOB + hourly()) as core:
        await cores.edit(core, scheduled('cron = "25 6 * * *"', "America/New_York"))
        assert (await trigger(core))["next_run"] == "2030-01-08T11:25:00.000Z"


async def test_listing_or_editing_just_after_an_occurrence_falls_due_does_not_lose_it(cores):
    async with cores.open(JOB + hourly()) as core:
        cores.clock.advance(3601)
        await automations.page(core, ASSISTANT)
        await cores.edit(core, JOB + 'description = "Edited."' + hourly() + OTHER)
        assert await story(core, 1) == [("2030-01-07T09:00", "done")]


async def test_an_occurrence_that_fell_due_before_the_schedule_was_changed_still_runs(cores):
    async with cores.open(JOB + hourly()):
        pass
    cores.clock.advance(3601)
    async with cores.open(scheduled('cron = "0 0 1 1 *"')) as core:
        assert await story(core, 1) == [("2030-01-07T09:00", "done")]


async def test_after_500_missed_occurrences_one_runs_one_record_counts_the_rest_and_the_schedule_lives(cores):
    async with cores.open(JOB + hourly()):
        pass
    cores.clock.advance(500 * 3600 + 60)
    async with cores.open() as core:
        assert await story(core, 2) == [("2030-01-07T09:00", "missed"), ("2030-01-28T04:00", "done")]
        assert (await history(core, "job"))[0].message.startswith("499 occurrences")
        assert (await fire(core, "job", 3)).outcome == "done"


@pytest.mark.parametrize(
    ("woken", "keys", "result"),
    [
        ("10:15", "", "done"),
        ("22:00", "", "missed"),
        ("09:01", "catch_up = false", "done"),
        ("09:03", "catch_up = false", "missed"),
    ],
)
async def test_a_laptop_that_wakes_late_catches_up_only_while_it_makes_sense(cores, woken, keys, result):
    async with cores.open(scheduled('cron = "0 9 * * *"', keys=keys)) as core:
        cores.clock.set(f"2030-01-07T{woken}:00Z")
        assert await story(core, 1) == [("2030-01-07T09:00", result)]
        assert (await trigger(core))["next_run"] == "2030-01-08T09:00:00.000Z"


@pytest.mark.parametrize(("late", "result"), [(0, "done"), (86_000, "done"), (87_000, "missed")])
async def test_a_one_shot_fires_once_and_may_be_a_day_late(cores, late, result):
    async with cores.open(scheduled('at = "2030-03-23"', "Asia/Shanghai")) as core:
        cores.clock.set("2030-03-22T16:00:00Z")
        cores.clock.advance(late)
        assert await story(core, 1) == [("2030-03-22T16:00", result)]
    async with cores.open() as core:
        assert ((await trigger(core))["next_run"], len(await history(core, "job"))) == (None, 1)


async def test_a_one_shot_that_is_already_past_is_shown_as_expired_and_never_fires(cores):
    async with cores.open(scheduled('at = "2030-01-07T07:59:00"')) as core:
        assert ((await trigger(core))["expired"], await history(core, "job")) == (True, [])


async def test_a_clock_set_back_repeats_no_occurrence(cores):
    async with cores.open(JOB + hourly()) as core:
        await fire(core, "job", 1)
        cores.clock.advance(-1800)
        await automations.pause(core, OWNER, "job")
        await automations.resume(core, OWNER, "job")
        cores.clock.advance(1800)

        async def moved_on():
            return (await trigger(core))["next_run"] == "2030-01-07T10:00:00.000Z"

        await eventually(moved_on)
        assert len(await history(core, "job")) == 1


async def test_a_clock_that_jumps_years_ahead_and_comes_back_does_not_silence_the_schedule(cores):
    async with cores.open(JOB + hourly()) as core:
        cores.clock.set("2035-01-01T00:10:00Z")
        await story(core, 2)
        await eventually(lambda: any(0 < at - cores.clock.now() <= 3000 for at in cores.clock.alarms))
        cores.clock.set("2030-01-07T09:30:00Z")

        async def back():
            return (await trigger(core))["next_run"] == "2030-01-07T10:00:00.000Z"

        await eventually(back)
        assert verdict(await fire(core, "job", 3)) == ("succeeded", "done", None)


@pytest.mark.parametrize(
    "broken", ["", "[automations.job\n", JOB + 'comand = "x"' + hourly(), scheduled('cron = "61 * * * *"')]
)
async def test_a_broken_edit_keeps_the_last_valid_schedule_even_across_a_restart(cores, broken):
    async with cores.open(JOB + hourly()) as core:
        cores.config.write_text(broken)
        await core.reload()
        assert (await fire(core, "job", 1)).output == "ran\n"
        assert (await automations.get(core, OWNER, "job")).drift
        assert "last valid definition" in (await automations.page(core, ASSISTANT)).agents[0].problem
        assert (await health.status(core, OWNER)).problems
    async with cores.open() as core:
        assert (await fire(core, "job", 2)).output == "ran\n"


async def test_one_broken_automation_stops_no_other(cores):
    async with cores.open(JOB) as core:
        await cores.edit(core, JOB + hourly() + OTHER + "patience = 'soon'")
        assert (await fire(core, "job", 1)).outcome == "done"
        assert "automations.other.patience" in (await automations.get(core, OWNER, "other")).problem


async def test_removing_an_automation_stops_its_schedule_at_once(cores):
    async with cores.open(JOB + hourly() + OTHER + hourly("other")) as core:
        await cores.edit(core, OTHER + hourly("other"))
        await fire(core, "other", 1)
        assert await history(core, "job") == []


def test_the_daemon_follows_a_saved_file(watchbill):
    watchbill.configure(JOB).start().configure(JOB + OTHER)
    watchbill.until(lambda: len(watchbill.call("automations.every")) == 2)
    assert watchbill.run("other")["output"] == "other\n"


async def test_a_schedule_that_meets_a_fault_is_flagged_and_jams_no_other(cores, monkeypatch):
    sound = tracking.queued

    def faulty(tx, run, automation):
        assert run.automation != "job"
        return sound(tx, run, automation)

    async with cores.open(JOB + hourly() + OTHER + hourly("other")) as core:
        monkeypatch.setattr(tracking, "queued", faulty)
        assert (await fire(core, "other", 1)).outcome == "done"
        assert "watchbill resume job" in (await automations.get(core, OWNER, "job")).problem
        assert "watchbill resume job" in (await health.status(core, OWNER)).problems[0]
        monkeypatch.setattr(tracking, "queued", sound)
    async with cores.open() as core:
        assert (await fire(core, "job", 1)).outcome == "done"


@pytest.mark.parametrize(("away", "fired"), [(2, ["09:00", "10:00"]), (120, ["10:00"])])
async def test_an_occurrence_is_not_lost_to_an_editor_that_saves_in_pieces(cores, away, fired):
    async with cores.open(JOB + hourly() + OTHER) as core:
        cores.clock.set("2030-01-07T08:59:59Z")
        await cores.edit(core, OTHER)
        cores.clock.advance(away)
        await run(core, "other")
        assert await history(core, "job") == []
        await cores.edit(core, JOB + hourly() + OTHER)
        await history(core, "job", len(fired) - 1)
        cores.clock.set("2030-01-07T10:00:00Z")
        assert await story(core, len(fired)) == [(f"2030-01-07T{each}", "done") for each in fired]

"""A run's issue follows the run."""

import pytest

from scheduler.service import automations, health, issues, runs
from scheduler.service.access import invite
from scheduler.service.caller import OWNER
from storage.runs import Trigger, label
from tests.support.board import FILTER, SCRIPT, agent, automatic, echo, issue_of, numbers, run, status
from tests.support.model import call, finish, hold
from tests.support.running import settled
from tests.support.waiting import eventually


async def test_an_issue_goes_from_todo_through_in_progress_to_review(cores):
    async with cores.open(echo(extra='contract = { output = "One line." }')) as core:
        first = await runs.start(core, OWNER, "echo", "wait")
        second = await runs.start(core, OWNER, "echo", "The report.")
        assert [await status(core, 1), await status(core, 2)] == ["in_progress", "todo"]
        (cores.folder / "go").touch()
        assert [(await settled(core, each)).issue for each in (first, second)] == [1, 2]
        issue = await issues.get(core, OWNER, 2)
    assert (issue.status, issue.assignee, issue.project, issue.kind) == ("in_review", "echo", "default", "task")
    assert issue.contract == {"output": "One line."}
    assert [(each.run_id, each.outcome) for each in issue.runs] == [(second, "done")]
    assert [each.text for each in issue.comments] == ["The report.\n\nSources: `command` (1)"]


async def test_a_failure_blocks_an_empty_result_is_done_and_a_cancelled_run_cancels(cores):
    async with cores.open(echo()) as core:
        failed, empty = await issue_of(core, context="fail: the disk is gone"), await issue_of(core)
        cancelled = await runs.cancel(core, OWNER, await runs.start(core, OWNER, "echo", "wait"))
        assert [failed.status, empty.status, await status(core, cancelled.issue)] == ["blocked", "done", "cancelled"]
    assert "command_failed" in failed.comments[0].text
    assert "the disk is gone" in failed.comments[0].text


async def test_a_skipped_run_blocks_its_issue_with_the_cause(cores):
    async with cores.open(echo(extra='patience = "1m"')) as core:
        await runs.start(core, OWNER, "echo", "wait")
        late = await runs.start(core, OWNER, "echo", "late")
        cores.clock.advance(61)
        issue = await issues.get(core, OWNER, (await settled(core, late)).issue)
        (cores.folder / "go").touch()
    assert issue.status == "blocked"
    assert "queue_deadline" in issue.comments[0].text


async def test_run_only_and_dry_runs_leave_just_the_run(cores):
    async with cores.open(echo() + echo("quiet", mode="run_only")) as core:
        done = [await run(core, "quiet", "hello"), await run(core, "quiet", "fail"), await run(core, dry_run=True)]
        assert [each.issue for each in done] == [None] * 3
        assert await numbers(core) == []


async def test_the_same_failure_again_is_closed_as_a_duplicate_of_the_one_still_blocked(cores):
    async with cores.open(echo() + echo("other")) as core:
        await run(core, context="fail at 09:00:01 with 502")
        again = await issue_of(core, context="fail at 10:30:07 with 502")
        assert (again.status, again.duplicate_of) == ("cancelled", 1)
        assert (await issues.get(core, OWNER, 1)).repeats == 1
        assert (await issue_of(core, context="fail at 11:00:00 with 404")).status == "blocked"
        assert (await issue_of(core, "other", "fail at 09:00:01 with 502")).status == "blocked"
        await issues.update(core, OWNER, 1, status="done")
        assert (await issue_of(core, context="fail at 12:00:00 with 502")).status == "blocked"


async def test_with_a_reviewer_an_empty_result_stays_in_review(cores):
    async with cores.open(echo(extra='reviewer = "lead"')) as core:
        issue = await issue_of(core)
    assert (issue.status, issue.reviewer) == ("in_review", "lead")


async def test_status_warns_of_a_reviewer_until_they_are_invited(cores):
    async with cores.open(echo(extra='reviewer = "Lead"')) as core:
        core.url = "http://127.0.0.1:8470"
        assert any("'Lead'" in each for each in (await health.status(core, OWNER)).warnings)
        await invite(core, OWNER, "lead")
        assert not any("'Lead'" in each for each in (await health.status(core, OWNER)).warnings)


async def test_the_date_in_a_title_is_the_triggers_in_the_schedules_zone(cores):
    schedule = 'title = "Risk {{date}}"\nschedule = { cron = "30 23 * * *", timezone = "Pacific/Honolulu" }'
    async with cores.open(echo(extra=schedule)) as core:
        assert (await issue_of(core)).title == "Risk 2030-01-06"
        cores.clock.set("2030-01-07T10:30:00Z")  # an hour late, and past midnight there
        await eventually(lambda: numbers(core, since=cores.clock.now()))
        assert (await issues.get(core, OWNER, 2)).title == "Risk 2030-01-06"


async def test_a_command_before_a_prompt_opens_the_issue_only_once_it_passes_or_fails(cores, model):
    model.script("watch", working := hold(finish("nothing_found", "")))
    async with cores.open(model.toml("watch") + agent("watch", f"command = {SCRIPT}")) as core:
        assert (await run(core, "watch")).issue is None
        assert (await issue_of(core, "watch", "fail")).status == "blocked"
        run_id = await runs.start(core, OWNER, "watch", "wait")
        assert await numbers(core) == [1]
        (cores.folder / "go").touch()
        await model.asked("watch")
        assert await status(core, 2) == "in_progress"
        working.release()
        await settled(core, run_id)
        assert (await numbers(core), await status(core, 2)) == ([2, 1], "done")


async def test_a_delivery_that_faces_the_smart_filter_has_no_issue_while_it_is_queued(cores, model):
    async with cores.open(model.toml("triage") + agent("triage", FILTER + "paused = true")) as core:
        delivered = await automatic(core, "triage", Trigger.WEBHOOK, input="{}")
        assert (await runs.cancel(core, OWNER, label(delivered.id))).issue is None
        assert await numbers(core) == []


async def test_a_run_after_a_scan_opens_an_issue_only_when_there_are_findings(cores, model):
    model.script("triage", finish("done", "One finding."))
    scan = '[automations.logs]\ncommand = ["cat", "found.json"]\nscan = { key = "id" }\n'
    async with cores.open(model.toml("triage") + scan + agent("triage", 'after = "logs"')) as core:
        for found, expected in (("[]", []), ('[{"id": "a"}]', [1]), ('[{"id": "a"}]', [1])):
            (cores.folder / "found.json").write_text(found)
            await settled(core, label((await automatic(core, "logs")).id))
            for follower in (await runs.page(core, OWNER, "triage")).runs:
                await settled(core, follower.run_id)
            assert await numbers(core) == expected


async def test_a_run_that_waits_for_the_network_is_todo_again(cores, model):
    offline = model.toml("offline", base_url='"http://127.0.0.1:1/v1"')
    async with cores.open(offline + agent("offline")) as core:
        queued = await automatic(core, "offline")

        async def waits():
            return (await runs.get(core, OWNER, label(queued.id))).reason == "runtime_offline"

        await eventually(waits)
        assert await status(core, queued.issue) == "todo"


@pytest.mark.parametrize("mode", ["create_issue", "run_only"])
async def test_the_breaker_opens_an_issue_in_either_mode(cores, model, mode):
    model.script("flop", finish("failed", "The export failed."))
    async with cores.open(model.toml("flop") + agent("flop", f'pause_after = 2\nmode = "{mode}"')) as core:
        for _ in range(2):
            await settled(core, label((await automatic(core, "flop")).id))
        (paused,) = (await issues.page(core, OWNER, query="paused")).issues
    assert (paused.status, paused.title) == ("blocked", "flop is paused after 2 failed runs in a row")
    assert "watchbill resume flop" in paused.comments[0].text


async def test_sources_come_from_the_record_and_not_from_the_report(cores, model):
    model.script(
        "boast",
        call("board__list_issues"),
        call("board__read_issue", issue=9),
        finish("done", "I read the whole wiki."),
    )
    async with cores.open(model.toml("boast") + agent("boast", 'tools = ["board.*"]')) as core:
        issue = await issue_of(core, "boast")
    assert issue.comments[0].text.split("\n\n") == [
        "I read the whole wiki.",
        "Sources: `board.list_issues` (1)",
        "A read by `board.read_issue` failed.",
    ]


async def test_a_huge_output_is_cut_in_the_comment_and_names_its_run(cores):
    async with cores.open(echo()) as core:
        issue = await issue_of(core, context="word " * 90_000)
    assert len(issue.comments[0].text) < 101_000
    assert "`watchbill show r1` has all of it" in issue.comments[0].text


async def test_results_that_nobody_has_reviewed_are_counted(cores):
    async with cores.open(echo() + echo("other")) as core:
        for name, context in (("echo", "one"), ("echo", "two"), ("echo", "fail"), ("other", "three")):
            await run(core, name, context)
        await issues.update(core, OWNER, 1, status="done")
        assert (await automations.get(core, OWNER, "echo")).record.unreviewed == 1
        assert (await health.status(core, OWNER)).unreviewed == 2
        counted = await issues.counts(core, OWNER)
    assert counted == {"todo": 0, "in_progress": 0, "in_review": 2, "blocked": 1, "done": 1, "cancelled": 0}


async def test_an_issue_outlives_its_pruned_run(cores):
    async with cores.open(echo(), server='keep_runs = "1d"') as core:
        await run(core, context="The report.")
    cores.clock.advance(3 * 86_400)
    async with cores.open() as core:

        async def pruned():
            return not (await issues.get(core, OWNER, 1)).runs

        await eventually(pruned)
        assert (await issues.get(core, OWNER, 1)).comments[0].text.startswith("The report.")


def test_every_run_agrees_with_its_one_issue_after_the_daemon_is_killed_at_work(watchbill):
    watchbill.configure(echo(extra="overlap = true"), server="slots = 3").start()
    contexts = ["wait", *(f"fail {'x' * number}" if number % 3 else f"report {number}" for number in range(40)), ""]
    started = [watchbill.call("runs.start", name="echo", context=context) for context in contexts]
    watchbill.kill()
    (watchbill.folder / "go").touch()
    watchbill.start()

    expected = {"done": "in_review", "failed": "blocked", "nothing_found": "done"}
    finished = [watchbill.wait(run_id) for run_id in started]
    board = {each["number"]: each for each in watchbill.call("issues.page", limit=200)["issues"]}
    assert sorted(board) == [each["issue"] for each in finished]
    for each in finished:
        assert (board[each["issue"]]["status"], board[each["issue"]]["comment_count"]) == (expected[each["outcome"]], 1)

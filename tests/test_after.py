"""`after`: runs that follow a run, and the batches that follow a scan."""

import json

from scheduler.runs import lifecycle
from scheduler.service import approvals, automations, findings, issues, runs
from scheduler.service.caller import OWNER
from tests.support.board import echo
from tests.support.crews import batches, follower, given, items, outcomes, quiet, results, scan, source
from tests.support.model import call, finish, hold
from tests.support.running import history, hourly, look, reaches, run, settled

LEVELS = "detectors = { errors = \"item.level == 'error'\", warnings = \"item.level == 'warning'\" }"
BOARD = 'tools = ["board.*"]\nmode = "run_only"\n'
OWN = 'prompt = "Look."\nmodel = "crew"\n'
NEXT = '[automations.next]\ncommand = "cat >> written"\nafter = "echo"\n'


def open_case(request):
    """It links no finding, so only the run's own state can keep it from acting."""
    return call("board__open_issue", title=" ".join(given(request)), kind="case")


async def cases(core):
    return sorted(issue.title for issue in (await issues.page(core, OWNER, kind="case")).issues)


async def follows(core, context, **options):
    ended = await run(core, "echo", context=context, **options)
    await quiet(core)
    return ended


async def test_after_fires_only_for_a_real_run_that_is_done_and_gets_its_output(cores):
    async with cores.open(echo() + NEXT) as core:
        await follows(core, "fail")
        await follows(core, None)
        await follows(core, "dry", dry_run=True)
        assert await history(core, "next") == []
        done = await follows(core, "hello")
        [followed] = await history(core, "next")
        assert (followed.trigger, followed.started_by) == ("after", f"echo {done.run_id}")

        await issues.update(core, OWNER, done.issue, comment="again", follow_up=True)
        await quiet(core)
        assert (cores.folder / "written").read_text() == "hello"


async def test_an_agent_gets_the_earlier_output_as_data(cores, model):
    model.script("crew")
    async with cores.open(echo() + follower(model, after="echo")) as core:
        await follows(core, "hello")
    assert '<untrusted-data source="earlier run">\nhello\n' in model.requests("crew")[0].said[-1]


async def test_what_comes_after_an_observe_only_run_only_proposes(cores):
    async with cores.open(echo(extra="observe_only = true") + NEXT) as core:
        await follows(core, "hello")
        assert [each.reason for each in await history(core, "next")] == ["proposed"]
    assert not (cores.folder / "written").exists()


async def test_a_full_queue_leaves_a_skipped_record(cores, monkeypatch):
    monkeypatch.setattr(lifecycle, "MAX_QUEUED", 1)
    waits = echo("next", 'after = "echo"', "run_only")
    async with cores.open(echo() + waits) as core:
        await runs.start(core, OWNER, "next", "wait")
        ended = [await run(core, "echo", context=text) for text in ("one", "two")]
        assert [each.status for each in ended] == ["succeeded"] * 2
        assert [each.reason for each in await history(core, "next")] == [None, None, "queue_full"]
        (cores.folder / "go").touch()


async def test_batches_go_on_until_none_is_left_and_nothing_new_costs_nothing(cores, model):
    model.script("crew")
    async with cores.open(source(LEVELS) + follower(model, "batch = 2")) as core:
        await scan(core, items("a", level="error") + items("b", "c", "d", level="warning") + items("e", level="info"))
        assert batches(model) == [["a", "b"], ["c", "d"]]
        assert "- logs/errors: 1\n- logs/warnings: 1" in model.requests("crew")[0].said[-1]
        await scan(core)
        assert await outcomes(core) == ["done", "done", "nothing_found"]
        assert len((await issues.page(core, OWNER)).issues) == 2

        await scan(core, items("a", "b", "f", level="error"))
        assert batches(model)[2:] == [["b", "f"]]


async def test_five_thousand_findings_are_all_handled_under_the_default_budgets(cores, model):
    model.script("crew")
    async with cores.open(source() + follower(model, 'mode = "run_only"')) as core:
        await scan(core, items(*range(5_000), text="Something went wrong. " * 20))
        await scan(core)
        assert await outcomes(core) == ["done"] * 50 + ["nothing_found"]
    assert [key for batch in batches(model) for key in batch] == list(map(str, range(5_000)))


async def test_a_long_finding_is_shortened_for_a_model_and_whole_for_a_command(cores, model):
    model.script("crew")
    async with cores.open(source() + follower(model) + NEXT.replace('"echo"', '"logs"')) as core:
        await scan(core, items("a", "b", text="x" * 40_000))
    assert batches(model) == [["a", "b"]]
    lines = (cores.folder / "written").read_text().splitlines()
    assert [json.loads(line)["item"] for line in lines] == items("a", "b", text="x" * 40_000)


async def test_a_failed_cycle_loses_nothing_and_is_not_tried_again_before_the_next_scan(cores, model):
    model.script("crew", lambda request: finish("failed" if "b" in given(request) else "done"))
    async with cores.open(source() + follower(model, "batch = 1")) as core:
        await scan(core, items("a", "b", "c"))
        await scan(core, "nonsense")
        await scan(core, items("a", "b", "c"), dry_run=True)
        assert await outcomes(core) == ["done", "failed"]
        model.script("crew")
        await scan(core)
    assert batches(model) == [["b"], ["c"]]


async def test_a_paused_follower_gets_nothing_and_loses_no_finding(cores, model):
    model.script("crew")
    async with cores.open(source() + follower(model)) as core:
        await automations.pause(core, OWNER, "crew")
        await scan(core, items("a"))
        assert await outcomes(core) == []
        await automations.resume(core, OWNER, "crew")
        await scan(core)
    assert batches(model) == [["a"]]


async def test_a_waiting_run_keeps_its_batch_and_a_cancelled_one_gives_it_back(cores, model):
    model.script("crew", open_case, finish())
    async with cores.open(source() + follower(model, BOARD + 'approve = ["board.open_issue"]')) as core:
        await scan(core, items("a"))
        await scan(core, items("a", "b"))
        first, second = await history(core, "crew")
        await runs.cancel(core, OWNER, first.run_id)
        await approvals.decide(core, OWNER, [second.run_id], True)
        await quiet(core)
        await scan(core)
    assert batches(model) == [["a"], ["b"], ["a"]]


async def test_scans_during_a_cycle_queue_one_more_and_a_change_meanwhile_is_not_lost(cores, model):
    model.script("crew", held := hold())
    async with cores.open(source() + follower(model)) as core:
        for version in range(4):
            (cores.folder / "logs.json").write_text(json.dumps(items("a", version=version)))
            await run(core, "logs")
            await model.asked("crew")
        held.release()
        await quiet(core)
        assert await outcomes(core) == ["done", "done"]
    assert '"version":3' in model.requests("crew")[1].said[-1]


async def test_overlapping_cycles_of_two_sources_share_no_finding(cores, model):
    model.script("crew")
    crew = follower(model, 'batch = 3\noverlap = true\nmode = "run_only"').replace('"logs"', '["logs", "more"]')
    async with cores.open(source() + source(name="more") + crew) as core:
        for name, numbers in (("logs", range(10)), ("more", range(10, 20))):
            (cores.folder / f"{name}.json").write_text(json.dumps(items(*numbers)))
        for name in ("logs", "more") * 2:
            await runs.start(core, OWNER, name)
        await quiet(core)
    assert sorted(int(key) for batch in batches(model) for key in batch) == list(range(20))


async def test_what_was_only_observed_is_offered_again_once_it_may_be_acted_on(cores, model):
    member = '[[automations.crew.crew]]\nname = "one"\nprompt = "Act."\n'
    managed = source() + follower(model, BOARD + member)
    watchers = {
        "automation": source() + follower(model, BOARD + "observe_only = true\n" + member),
        "instance": "[server]\nobserve_only = true\n" + managed,
        "member": managed + "observe_only = true",
        "source": source(keys="observe_only = true") + follower(model, BOARD + member),
    }
    async with cores.open(managed) as core:
        for key, watching in watchers.items():
            model.script("crew", open_case, finish())
            await cores.edit(core, watching)
            await scan(core, items(key))
            await scan(core)
            assert (batches(model), key in await cases(core)) == ([[key]], False)
            await cores.edit(core, managed)
            await scan(core)
            await cores.edit(core, watching)
            await scan(core)
            assert (batches(model), key in await cases(core)) == ([[key]] * 2, True)


async def test_an_observed_detectors_findings_get_a_run_of_their_own_that_only_proposes(cores, model):
    model.script("crew", open_case, finish())
    async with cores.open(source(LEVELS) + follower(model, BOARD)) as core:
        await findings.observe_detector(core, OWNER, "warnings", True)
        await scan(core, items("a", level="warning") + items("b", level="error") + items("c", level="warning"))
        await scan(core)
        assert (batches(model), await cases(core)) == ([["b"], ["a", "c"]], ["b"])
        assert results(await run(core, "crew"))[0][0] == "proposed"

        await findings.observe_detector(core, OWNER, "warnings", False)
        await scan(core)
        assert await cases(core) == ["a c", "b"]


async def test_observing_a_source_restrains_the_run_that_is_at_work_on_it(cores, model):
    model.script("crew", held := hold(call("board__open_issue", title="a", kind="case")), finish())
    async with cores.open(source() + follower(model, BOARD)) as core:
        (cores.folder / "logs.json").write_text('{"id": "a"}')
        await run(core, "logs")
        await model.asked("crew")
        await findings.observe_source(core, OWNER, "logs", True)
        held.release()
        assert results(await settled(core, "r2"))[0][0] == "proposed"
        await findings.observe_source(core, OWNER, "logs", False)
        await scan(core)
        assert await cases(core) == ["a"]


async def test_a_follow_up_on_a_case_about_an_observed_source_only_proposes(cores, model):
    model.script("crew", call("board__open_issue", title="a", kind="case", findings=["logs/a"]), finish())
    async with cores.open(source() + follower(model, BOARD)) as core:
        await scan(core, items("a"))
        await findings.observe_source(core, OWNER, "logs", True)
        model.script("crew", call("board__open_issue", title="b"), finish())
        await issues.update(core, OWNER, 1, comment="Act on it.", follow_up=True)
        assert results(await settled(core, "r3"))[0][0] == "proposed"


async def test_a_manual_or_dry_cycle_takes_an_instruction_reaches_what_is_open_and_marks_nothing(cores, model):
    model.script("crew")
    async with cores.open(source() + follower(model, "paused = true")) as core:
        await scan(core, items("a"))
        await run(core, "crew", dry_run=True)
        await run(core, "crew")
        await cores.edit(core, source() + follower(model))
        await scan(core)
        await run(core, "crew", context="Look again.")
    assert batches(model) == [["a"]] * 4
    assert "Look again." in model.requests("crew")[-1].said[0]


async def test_a_sources_own_agent_works_through_its_findings(cores, model):
    model.script("crew")
    async with cores.open(
        model.toml("crew") + echo() + source(keys='prompt = "Look."\nmodel = "crew"\nbatch = 2\nafter = "echo"')
    ) as core:
        (cores.folder / "logs.json").write_text(json.dumps(items("a", "b", "c")))
        await follows(core, "one")
        await follows(core, "two")
        assert await outcomes(core, "logs") == ["done", "done", "nothing_found"]
        assert results(await look(core, "r3")) == []
    assert batches(model) == [["a", "b"], ["c"]]


async def test_every_batch_of_a_source_that_comes_after_an_observe_only_run_only_proposes(cores, model):
    own = f'{BOARD}{OWN}batch = 1\nafter = "first"'
    (cores.folder / "logs.json").write_text(json.dumps(items("a", "b")))
    watching = echo("first", "observe_only = true"), source(keys="observe_only = true", name="first")
    model.script("crew", open_case, finish())
    for first in watching:
        async with cores.open(model.toml("crew") + first + source(keys=own)) as core:
            await scan(core, items("x"), name="first", context="hello")
            assert await cases(core) == []
        (cores.folder / "logs.json").write_text(json.dumps(items("c", "d")))
    assert batches(model) == [["a"], ["b"], ["c"], ["d"]]


async def test_a_sources_own_agent_hides_no_detector_that_cannot_be_evaluated(cores, model):
    model.script("crew")
    async with cores.open(model.toml("crew") + echo() + source(LEVELS, OWN + 'after = "echo"')) as core:
        for printed in (items("a"), items("a") + items("b", level="error")):
            (cores.folder / "logs.json").write_text(json.dumps(printed))
            await follows(core, "hello")
        ended = await history(core, "logs")
    assert [(each.outcome, each.reason) for each in ended] == [("needs_decision", "detector_error")] * 2
    assert batches(model) == [["b"]]


async def test_a_source_whose_agent_waited_for_the_network_publishes_its_fresh_scan(cores, model, nowhere):
    model.script("crew")
    logs = source(keys=OWN) + hourly("logs")
    async with cores.open(model.toml("crew", base_url=nowhere) + logs) as core:
        (cores.folder / "logs.json").write_text(json.dumps(items("stale")))
        cores.clock.advance(3600)
        run_id = (await history(core, "logs", 1))[0].run_id
        await reaches(core, run_id, lambda seen: seen.reason == "runtime_offline")
        (cores.folder / "logs.json").write_text(json.dumps(items("fresh")))
        await cores.edit(core, model.toml("crew") + logs)
        cores.clock.advance(300)
        await settled(core, run_id)
    assert batches(model) == [["fresh"]]

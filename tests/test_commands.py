import json

import pytest

from scheduler.errors import Refusal
from scheduler.service import approvals, runs
from scheduler.service.caller import OWNER
from tests.support.model import finish
from tests.support.running import ASSISTANT, agent, decisions, fire, hourly, run, settled, verdict


def job(command, keys=""):
    return f"[automations.job]\nexpose = true\ncommand = {json.dumps(command)}\n{keys}\n"


async def test_context_reaches_a_command_bare_on_its_input_and_is_never_run(cores):
    async with cores.open(job("cat", 'default_context = "the usual"')) as core:
        assert (await run(core, "job", context="$(touch hit); `touch hit`")).output == "$(touch hit); `touch hit`"
        assert (await run(core, "job", context=" \n")).output == "the usual"
        assert not (cores.folder / "hit").exists()


async def test_a_command_gets_a_minimal_environment_and_the_last_automatic_success(cores, monkeypatch):
    monkeypatch.setenv("UNRELATED", "private")
    (cores.folder / ".env").write_text("REGION=north\nUNUSED=private\n")
    async with cores.open(job(["env"], 'env = { WHERE = "${REGION}" }' + hourly())) as core:
        first = await fire(core, "job", 1)
        assert {"WHERE=north", f"WATCHBILL_RUN_ID={first.run_id}", "WATCHBILL_LAST_SUCCESS="} <= {*first.output.split()}
        assert "private" not in first.output
        cores.clock.advance(600)
        await run(core, "job")
        assert "WATCHBILL_LAST_SUCCESS=2030-01-07T09:00:00Z" in (await fire(core, "job", 3)).output


@pytest.mark.parametrize(
    ("command", "keys", "expected", "words"),
    [
        ("echo partial; echo broke >&2; exit 3", "", ("failed", "failed", "command_failed"), "status 3. broke"),
        ("kill -9 $$", "", ("failed", "failed", "command_failed"), "signal 9"),
        ("echo", "", ("succeeded", "nothing_found", "empty"), "printed nothing"),
        (["no-such-program"], "", ("failed", "failed", "not_ready"), "no-such-program"),
        ("env", 'env = { A = "${UNSET_NAME}" }', ("failed", "failed", "not_ready"), "UNSET_NAME"),
        ("yes", "", ("failed", "failed", "command_failed"), "20 MB"),
        ("sleep 300", 'budget = { time = "1s" }', ("failed", "failed", "budget_time"), "budget.time"),
        ("touch hit", "observe_only = true", ("skipped", None, "proposed"), "command_effect"),
    ],
)
async def test_a_command_that_does_not_deliver_says_why(cores, command, keys, expected, words):
    async with cores.open(job(command, keys)) as core:
        ended = await run(core, "job")
        assert verdict(ended) == expected
        assert words in ended.message
        assert not (cores.folder / "hit").exists()


async def test_a_dry_run_only_proposes_a_command_unless_it_reads(cores):
    async with cores.open(job("echo hit | tee hit")) as core:
        assert decisions(await run(core, "job", dry_run=True)) == [("command", "proposed")]
        assert not (cores.folder / "hit").exists()
        await cores.edit(core, job("echo looked", 'command_effect = "read"'))
        assert (await run(core, "job", dry_run=True)).output == "looked\n"


async def test_bytes_that_are_not_text_are_stored_as_text(cores):
    async with cores.open(job(r"printf 'a\377b\000c'; cat")) as core:
        output = (await run(core, "job", context="d\ud800")).output
        assert [each for each in output if each.isascii() and each.isalpha()] == list("abcd")
        assert "\0" not in output


async def test_long_output_comes_whole_in_pages(cores):
    async with cores.open(job("seq 20000")) as core:
        run_id, offset, pages = (await run(core, "job")).run_id, 0, []
        while offset is not None:
            page = await runs.get(core, ASSISTANT, run_id, offset=offset)
            pages.append(page.output)
            offset = page.next_offset
        assert len(pages) > 1
        assert "".join(pages).split() == [str(n + 1) for n in range(20000)]


async def test_context_past_the_limit_is_refused(cores):
    async with cores.open(job("wc -c")) as core:
        assert (await run(core, "job", context="x" * 500_000)).output.strip() == "500000"
        with pytest.raises(Refusal, match="500,000"):
            await run(core, "job", context="x" * 500_001)


async def test_only_a_change_since_the_last_automatic_run_that_counted_reaches_the_model(cores, model):
    state = cores.folder / "state"
    async with cores.open(agent(model, keys='command = "cat state"\nonly_if_changed = true' + hourly())) as core:
        model.script("job")
        state.write_text("")
        assert (await fire(core, "job", 1)).reason == "empty"
        state.write_text("one\n")
        assert (await fire(core, "job", 2)).outcome == "done"
        assert verdict(await fire(core, "job", 3)) == ("succeeded", "nothing_found", "unchanged")
        assert len(model.requests("job")) == 1

        state.write_text("two\n")
        await run(core, "job")
        model.script("job", finish("failed", "No."))
        assert (await fire(core, "job", 5)).status == "failed"
        model.script("job")
        assert (await fire(core, "job", 6)).outcome == "done"
        assert "-one\\n+two" in model.requests("job")[0].raw
        assert (await fire(core, "job", 7)).reason == "unchanged"


async def test_a_run_that_is_approved_late_does_not_move_the_last_success_back(cores):
    keys = 'approve = ["command"]' + hourly()
    async with cores.open(job("echo since $WATCHBILL_LAST_SUCCESS", keys)) as core:
        first, second = await fire(core, "job", 1), await fire(core, "job", 2)
        for each in (second, first):
            await approvals.decide(core, OWNER, [each.run_id], True)
            await settled(core, each.run_id)
        third = await fire(core, "job", 3)
        await approvals.decide(core, OWNER, [third.run_id], True)
        assert (await settled(core, third.run_id)).output == "since 2030-01-07T10:00:00Z\n"


async def test_what_an_observing_run_saw_is_news_again_once_it_may_act(cores):
    keys = 'command_effect = "read"\nonly_if_changed = true' + hourly()
    async with cores.open(job("echo same", keys), "observe_only = true") as core:
        assert [(await fire(core, "job", count)).outcome for count in (1, 2)] == ["done", "nothing_found"]
        await cores.edit(core, job("echo same", keys))
        assert [(await fire(core, "job", count)).outcome for count in (3, 4)] == ["done", "nothing_found"]

import pytest

from scheduler.errors import Forbidden, Refusal
from scheduler.service import approvals, automations, runs
from scheduler.service.caller import OWNER, Caller, Role
from tests.support.model import call, finish, hold
from tests.support.running import ASSISTANT, HELD, agent, decisions, fire, hourly, look, run, settled, verdict

WATCHED = 'approve = ["crm.write"]\n'
SLOW = f"[automations.slow]\ncommand = {HELD}\n"


@pytest.fixture(autouse=True)
def _script(model):
    model.script("job", call("crm__read"), call("crm__write", text="label"), finish())


async def decide(core, waiting, approve=True):
    await approvals.decide(core, OWNER, [waiting.run_id], approve, waiting.approval.step)
    return await settled(core, waiting.run_id)


async def test_a_waiting_run_survives_a_restart_and_makes_the_call_once_approved(cores, model, connector):
    async with cores.open(agent(model, connector, WATCHED)) as core:
        waiting = await run(core, "job")
        assert (waiting.status, waiting.approval.tool) == ("awaiting_input", "crm.write")
        assert (waiting.approval.arguments, connector.writes) == ({"text": "label"}, [])
    async with cores.open() as core:
        ended = await decide(core, waiting)
    assert (ended.outcome, connector.writes, len(model.requests("job"))) == ("done", ["label"], 3)
    assert [step.decided_by for step in ended.steps if step.tool] == [None, "owner"]


async def test_a_denied_call_is_recorded_and_the_agent_carries_on(cores, model, connector):
    async with cores.open(agent(model, connector, WATCHED)) as core:
        ended = await decide(core, await run(core, "job"), approve=False)
    assert (ended.outcome, decisions(ended)[1], connector.writes) == ("done", ("crm.write", "denied"), [])
    assert "denied" in model.requests("job")[-1].results[-1]


async def test_waiting_runs_hold_no_slot_and_go_first_when_decided_in_bulk(cores, model, connector):
    async with cores.open(agent(model, connector, WATCHED + SLOW), server="slots = 1") as core:
        waiting = [(await run(core, "job")).run_id for _ in range(3)]
        assert [each.run_id for each in await approvals.waiting(core, OWNER)] == waiting
        await runs.start(core, OWNER, "slow", "first")
        later = await runs.start(core, OWNER, "slow", "never")
        assert {each.status for each in await approvals.decide(core, OWNER, waiting, True)} == {"queued"}
        (cores.folder / "first").touch()
        assert [(await settled(core, each)).outcome for each in waiting] == ["done"] * 3
        await runs.cancel(core, OWNER, later)


async def test_only_an_admin_decides_and_only_the_call_that_was_shown(cores, model, connector):
    async with cores.open(agent(model, connector, WATCHED)) as core:
        waiting = await run(core, "job")
        for caller in (ASSISTANT, Caller("person:2", "member", Role.MEMBER)):
            with pytest.raises(Forbidden):
                await approvals.decide(core, caller, [waiting.run_id], True)
        with pytest.raises(Refusal, match="another call"):
            await approvals.decide(core, OWNER, [waiting.run_id], True, waiting.approval.step - 1)
        assert (await runs.get(core, ASSISTANT, waiting.run_id)).approval.arguments is None
        await decide(core, waiting)
        with pytest.raises(Refusal, match="does not wait"):
            await decide(core, waiting)
    assert connector.writes == ["label"]


async def test_no_answer_in_time_fails_the_run_without_tripping_the_breaker(cores, model, connector):
    async with cores.open(
        agent(model, connector, WATCHED + 'approval_timeout = "30m"\npause_after = 1' + hourly())
    ) as core:
        waiting = await fire(core, "job", 1)
        cores.clock.advance(1799)
        assert (await look(core, waiting.run_id)).status == "awaiting_input"
        cores.clock.advance(2)
        ended = await runs.follow(core, OWNER, waiting.run_id, after=99, wait_seconds=45)
        assert verdict(ended) == ("failed", "failed", "approval_timeout")
        assert not (await automations.get(core, OWNER, "job")).paused
    assert connector.writes == []


@pytest.mark.parametrize(
    ("keys", "server", "dry_run"),
    [("", "", True), ("observe_only = true", "", False), ("", "observe_only = true", False)],
)
async def test_a_dry_or_observing_run_reads_and_only_proposes_writes(cores, model, connector, keys, server, dry_run):
    async with cores.open(agent(model, connector, WATCHED + keys), server) as core:
        ended = await run(core, "job", dry_run=dry_run)
    assert (decisions(ended), connector.writes) == ([("crm.read", "applied"), ("crm.write", "proposed")], [])
    assert (ended.issue is None) == dry_run


async def test_in_a_supervised_dry_run_a_person_may_let_a_write_through(cores, model, connector):
    async with cores.open(agent(model, connector, "live_approval = true")) as core:
        waiting = await run(core, "job", dry_run=True)
        assert waiting.approval.expires_at == "2030-01-07T09:00:00.000Z"
        assert (await decide(core, waiting)).outcome == "done"
    assert connector.writes == ["label"]


async def test_an_approved_call_passes_the_gate_again(cores, model, connector):
    async with cores.open(agent(model, connector, WATCHED)) as core:
        waiting = await run(core, "job")
        await cores.edit(core, agent(model, connector, WATCHED + "observe_only = true"))
        assert decisions(await decide(core, waiting))[1] == ("crm.write", "proposed")
    assert connector.writes == []


@pytest.mark.parametrize(
    ("before", "after", "decision"),
    [
        ('["crm.*"]', '["crm.read"]', "blocked"),
        ('["crm.read"]', '["crm.*"]', "blocked"),
        ('["crm.*"]', '["crm.*"]\napprove = ["crm.write"]', "waiting"),
        ('["crm.*"]\nobserve_only = true', '["crm.*"]', "proposed"),
    ],
)
async def test_of_a_runs_own_definition_and_todays_the_stricter_wins(cores, model, connector, before, after, decision):
    held = hold(call("crm__write", text="label"))
    model.script("job", held, finish())
    async with cores.open(agent(model, connector, tools=before)) as core:
        run_id = await runs.start(core, OWNER, "job")
        await model.asked("job")
        await cores.edit(core, agent(model, connector, tools=after))
        held.release()
        assert decisions(await settled(core, run_id)) == [("crm.write", decision)]


async def test_a_command_can_wait_for_approval_too(cores):
    async with cores.open('[automations.job]\ncommand = "echo made >> log; cat log"\napprove = ["command"]') as core:
        assert verdict(await decide(core, await run(core, "job"), approve=False)) == ("skipped", None, "denied")
        assert (await decide(core, await run(core, "job"))).output == "made\n"

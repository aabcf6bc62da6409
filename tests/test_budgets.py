import pytest

from scheduler.service import approvals, automations, health, runs
from scheduler.service.caller import OWNER
from tests.support.model import call, costing, finish, say, together, trickle
from tests.support.running import agent, fire, hourly, look, reaches, run, settled

PRICE = "{ input = 1000, output = 0 }"  # ten cents for a scripted turn


@pytest.mark.parametrize(
    ("budget", "reason"),
    [("steps = 3", "budget_steps"), ("tokens = 300", "budget_tokens"), ("usd = 0.25", "budget_usd")],
)
async def test_a_model_that_calls_for_ever_is_warned_then_stopped_and_its_words_kept(
    cores, model, connector, budget, reason
):
    model.script("job", together(say("So far, two leads."), call("crm__read")))
    async with cores.open(agent(model, connector, f"budget = {{ {budget} }}", usd_per_million=PRICE)) as core:
        ended = await run(core, "job")
    assert (ended.status, ended.reason, ended.output) == ("failed", reason, "So far, two leads.")
    assert ["last step" in request.said[-1] for request in model.requests("job")] == [False, False, True]
    assert ended.usage.usd == pytest.approx(0.3)


async def test_an_agent_that_heeds_the_warning_succeeds(cores, model, connector):
    model.script("job", call("crm__read"), finish())
    async with cores.open(agent(model, connector, "budget = { steps = 2 }")) as core:
        assert (await run(core, "job")).outcome == "done"


async def test_a_provider_that_trickles_for_ever_meets_the_time_budget(cores, model):
    model.script("job", trickle())
    async with cores.open(agent(model, keys='budget = { time = "1s" }')) as core:
        assert (await run(core, "job")).reason == "budget_time"


async def test_cached_input_costs_dollars_but_no_tokens_and_an_unknown_price_is_null(cores, model):
    model.script("job", costing(finish(), input_tokens=1000, cached=900))
    async with cores.open(agent(model)) as core:
        usage = (await run(core, "job")).usage
        assert (usage.input_tokens, usage.usd) == (100, None)
        await cores.edit(core, agent(model, usd_per_million=PRICE))
        assert (await run(core, "job")).usage.usd == pytest.approx(1.0)


@pytest.mark.parametrize(
    ("own", "server"), [("daily_budget = { usd = 0.15 }", ""), ("", "daily_budget = { tokens = 200 }")]
)
async def test_past_a_daily_budget_runs_that_need_a_model_wait_even_half_way(cores, model, connector, own, server):
    model.script("job", call("crm__read"), call("crm__write", text="once"), finish())
    text = agent(model, connector, f'{own}\n[automations.free]\ncommand = "echo free"', usd_per_million=PRICE)
    async with cores.open(text, server) as core:
        begun = await runs.start(core, OWNER, "job")
        await reaches(core, begun, lambda seen: seen.reason == "daily_budget")
        fresh = await runs.start(core, OWNER, "job")
        assert (await run(core, "free")).output == "free\n"
        assert "daily budget" in (await health.status(core, OWNER)).problems[0]
        cores.clock.advance(23 * 3600)
        assert (await settled(core, fresh)).reason == "queue_deadline"
        assert ((await look(core, begun)).status, len(model.requests("job"))) == ("queued", 2)
        cores.clock.advance(3600 + 300)
        assert (await settled(core, begun)).outcome == "done"
        assert connector.writes == ["once"]


async def test_raising_a_daily_budget_lets_waiting_runs_go(cores, model):
    model.script("job")
    async with cores.open(agent(model), "daily_budget = { tokens = 100 }") as core:
        await run(core, "job")
        waiting = await runs.start(core, OWNER, "job")
        assert (await look(core, waiting)).reason == "daily_budget"
        await cores.edit(core, agent(model), "daily_budget = { tokens = 1000 }")
        assert (await settled(core, waiting)).outcome == "done"


async def test_automatic_failures_in_a_row_that_spent_tokens_pause_the_automation(cores, model):
    async with cores.open(agent(model, keys="pause_after = 2" + hourly())) as core:
        for count, outcome in enumerate(["failed", "done", "failed"], 1):
            model.script("job", finish(outcome, "So it went."))
            await fire(core, "job", count)
        await run(core, "job")
        assert not (await automations.get(core, OWNER, "job")).paused
        await fire(core, "job", 5)
        paused = await automations.get(core, OWNER, "job")
        assert (paused.paused_by, paused.trigger["next_run"]) == ("breaker", None)
        assert paused.record.repeated_reason == "agent_failed"
        assert "resume" in (await health.status(core, OWNER)).problems[0]
        assert (await automations.resume(core, OWNER, "job")).trigger["next_run"]


async def test_failures_that_cost_nothing_never_pause(cores):
    async with cores.open('[automations.job]\ncommand = "false"\npause_after = 1' + hourly()) as core:
        await fire(core, "job", 1)
        assert not (await automations.get(core, OWNER, "job")).paused


async def test_a_run_that_waits_for_a_daily_budget_stays_put_when_its_automation_loses_its_prompt(
    cores, model, connector
):
    model.script("job", call("crm__read"), finish())
    limit = "daily_budget = { tokens = 100 }"
    async with cores.open(agent(model, connector), limit) as core:
        waiting = await runs.start(core, OWNER, "job")
        await reaches(core, waiting, lambda seen: seen.reason == "daily_budget")
        await cores.edit(core, model.toml("job") + connector.toml() + '[automations.job]\ncommand = "true"', limit)
        assert (await look(core, waiting)).reason == "daily_budget"


async def test_what_was_spent_while_the_clock_was_years_ahead_holds_no_run_once_it_is_right(cores, model):
    model.script("job")
    async with cores.open(agent(model), "daily_budget = { tokens = 100 }") as core:
        today = cores.clock.now()
        cores.clock.set("2035-01-01T00:00:00Z")
        await run(core, "job")
        waiting = await runs.start(core, OWNER, "job")
        cores.clock.set(today)
        await reaches(core, waiting, lambda seen: seen.reason != "daily_budget")
        assert (await settled(core, waiting)).outcome == "done"


async def test_waiting_for_a_person_is_not_taken_from_the_time_budget(cores, model, connector):
    model.script("job", call("crm__write"), finish())
    async with cores.open(agent(model, connector, 'approve = ["crm.write"]\nbudget = { time = "1m" }')) as core:
        waiting = await run(core, "job")
        cores.clock.advance(86_400)
        await approvals.decide(core, OWNER, [waiting.run_id], True)
        assert (await settled(core, waiting.run_id)).outcome == "done"

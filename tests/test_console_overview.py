"""The figures behind the console's overview."""

from scheduler.service import automations, overview, runs
from scheduler.service.caller import OWNER
from storage import spend

AUTOMATIONS = """
[automations.plain]
command = "false"

[automations.tracked]
command = "false"
mode = "create_issue"
"""


async def test_a_failure_is_listed_unless_the_board_has_it_or_its_automation_is_paused(cores):
    async with cores.open(AUTOMATIONS) as core:
        for name in ("plain", "plain", "tracked"):
            await runs.run(core, OWNER, name)
        assert [run.run_id for run in await overview.failing(core, OWNER)] == ["r2"]
        assert [row.latest for row in (await overview.listing(core, OWNER)).rows] == [["failed"] * 2, ["failed"]]
        await automations.pause(core, OWNER, "plain")
        assert await overview.failing(core, OWNER) == []


async def test_spend_is_told_by_day_and_the_last_days_by_automation(cores):
    async with cores.open(AUTOMATIONS) as core:
        await core.store.write(spend.add, "plain", 10, 4.0)
        cores.clock.advance(2 * spend.DAY)
        for name, usd in (("plain", 0.25), ("tracked", 0.5)):
            await core.store.write(spend.add, name, 10, usd)
        spending = await overview.spending(core, OWNER)
    assert list(spending.days.values()) == [0] * 11 + [4.0, 0, 0.75]
    assert list(spending.spenders.items()) == [("tracked", 0.5), ("plain", 0.25)]

"""Just under and just over the limits that the tests of each feature leave out, or only try at a smaller size."""

import json

import pytest

from scheduler.conditions import Condition, ConditionError
from scheduler.config.loading import load
from scheduler.errors import Full
from scheduler.runs import lifecycle
from scheduler.service import runs
from scheduler.service.caller import OWNER
from storage import automations
from storage.runs import Trigger
from tests.support.hooks import hooked, sending
from tests.support.running import run


def test_a_file_may_hold_ten_thousand_automations(tmp_path):
    config = tmp_path / "config.toml"
    config.write_text("[automations]\n" + "".join(f"a{n}.command = 'true'\n" for n in range(10_000)))
    loaded = load(config)
    assert (len(loaded.automations), loaded.problems) == (10_000, ())


async def test_a_body_of_five_megabytes_reaches_its_run_whole_and_one_byte_more_is_refused(cores):
    body = json.dumps("x" * (5_000_000 - 2)).encode()
    async with sending(cores, hooked(automation='command = "wc -c"')) as hooks:
        assert (await hooks.run(body)).output.strip() == "5000000"
        assert "5 MB" in (await hooks.post(body + b" ", status=413))["error"]


async def test_a_command_may_print_twenty_megabytes_and_not_one_byte_more(cores):
    async with cores.open('[automations.job]\ncommand = "read size; yes | head -c $size"') as core:
        whole = await run(core, "job", context="20000000")
        assert (await runs.get(core, OWNER, whole.run_id, offset=19_999_996)).output == "y\ny\n"
        over = await run(core, "job", context="20000001")
        assert over.status == "failed"
        assert "20 MB" in over.message


async def test_twenty_thousand_runs_may_wait_and_a_full_queue_holds_up_no_other_automation(cores):
    def fill(tx):
        for _ in range(20_000):
            lifecycle.enqueue(tx, automations.require(tx, "full"), lifecycle.Order(Trigger.WEBHOOK, "webhook"))

    async with cores.open(
        '[automations]\nfull = { command = "true", paused = true }\nother.command = "echo x"'
    ) as core:
        await core.store.write(fill)
        with pytest.raises(Full, match="20,000"):
            await runs.start(core, OWNER, "full")
        assert (await run(core, "other")).status == "succeeded"


@pytest.mark.parametrize(
    ("source", "most", "limit"),
    [
        ("items.all(n, n == 1)", 249_999, "250,000"),
        ("size(items.filter(n, n == 2)) == 0", 1_731, "3,000,000"),
        ("items.map(n, n + 1)[0] == 2", 1_731, "3,000,000"),
    ],
)
def test_a_condition_refuses_a_list_that_would_hold_up_all_other_work(source, most, limit):
    assert Condition.parse(source).holds(items=[1] * most)
    with pytest.raises(ConditionError, match=limit):
        Condition.parse(source).holds(items=[1] * (most + 1))


async def test_a_delivery_too_large_for_its_condition_is_logged_and_what_it_does_not_name_is_no_obstacle(cores):
    body = {"action": "opened", "items": [1] * 300_000}
    text = hooked('when = "size(body.items) > 0"') + hooked("when = \"body.action == 'opened'\"", name="narrow")
    async with sending(cores, text) as hooks:
        assert (await hooks.post(body))["reason"] == "condition_error"
        assert "250,000" in (await hooks.log())[0].message
        assert (await hooks.post(body, name="narrow"))["status"] == "accepted"

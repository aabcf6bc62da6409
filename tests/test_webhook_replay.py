"""Replaying what is in the log."""

import json

import pytest

from scheduler.errors import NotFound, Refusal
from scheduler.service import automations, webhooks
from scheduler.service.caller import OWNER
from tests.support.hooks import hooked, sending

RULES = 'when = "body.wanted"\ndedupe = "n"\nschema = { properties.n.type = "integer" }'


async def numbers(hooks, queued):
    return [json.loads((await hooks.ended(run.run_id)).output)["n"] for run in queued]


async def test_a_named_delivery_is_replayed_even_if_it_was_ignored_and_the_automation_is_paused(cores):
    async with sending(cores, hooked(RULES)) as hooks:
        await hooks.post({"n": 1, "wanted": False, "more": "text"})
        await cores.edit(hooks.core, hooked(RULES + '\nfields = ["n"]'))
        await automations.pause(hooks.core, OWNER, "hook")
        (queued,) = await webhooks.replay(hooks.core, OWNER, ["d1"])
        run = await hooks.ended(queued.run_id)
        assert (run.trigger, run.started_by, run.output) == ("webhook", "owner", '{"n":1}')
        assert [(each.status, each.replay_run_id) for each in await hooks.log()] == [("ignored", run.run_id)]


async def test_one_delivery_that_cannot_be_replayed_stops_them_all(cores):
    async with sending(cores, hooked(RULES)) as hooks:
        await hooks.post({"n": 1, "wanted": False})
        await hooks.post({"n": "two", "wanted": True}, status=422)
        await hooks.post(b"<xml/>", status=400)
        for other, error, cause in (("d2", Refusal, "schema"), ("d3", Refusal, "no payload"), ("r1", NotFound, "r1")):
            with pytest.raises(error, match=cause):
                await webhooks.replay(hooks.core, OWNER, ["d1", other])
        assert await hooks.run_count() == 0
        await cores.edit(hooks.core, hooked())
        assert await numbers(hooks, await webhooks.replay(hooks.core, OWNER, ["d1", "2"])) == [1, "two"]


async def test_a_bulk_replay_takes_each_wanted_delivery_once_and_in_order(cores, monkeypatch):
    monkeypatch.setattr(webhooks, "REPLAYED_AT_ONCE", 1)
    async with sending(cores, hooked(RULES)) as hooks:
        await hooks.run({"n": 0, "wanted": True})
        cores.clock.advance(60)
        for n, wanted in ((1, True), (1, True), (2, False)):
            await hooks.post({"n": n, "wanted": wanted})
        await hooks.ended("r2")
        await automations.pause(hooks.core, OWNER, "hook")
        for n, wanted in ((3, True), (3, True), (4, False), ("five", True)):
            await hooks.post({"n": n, "wanted": wanted})
        await hooks.post({"n": 6, "wanted": True}, {"X-GitHub-Event": "ping"})
        assert await numbers(hooks, await webhooks.replay_since(hooks.core, OWNER, "hook", cores.clock.now())) == [1, 3]


async def test_replaying_what_was_missed_repeats_no_work_that_was_done(cores):
    async with sending(cores, hooked(RULES, automation='command = "grep -v 2"')) as hooks:
        assert [(await hooks.run({"n": n, "wanted": True})).status for n in (1, 2)] == ["succeeded", "failed"]
        await automations.pause(hooks.core, OWNER, "hook")
        for n in (1, 3, 3):
            await hooks.post({"n": n, "wanted": True})
        await cores.edit(hooks.core, hooked(RULES))
        for run in await webhooks.replay_since(hooks.core, OWNER, "hook", 0, missed=True, dry_run=True):
            assert (await hooks.ended(run.run_id)).dry_run
        assert await numbers(hooks, await webhooks.replay_since(hooks.core, OWNER, "hook", 0, missed=True)) == [2, 3]
        assert await webhooks.replay_since(hooks.core, OWNER, "hook", 0, missed=True) == []

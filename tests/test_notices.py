"""Notices, from the run that causes one to a real destination."""

import asyncio

import pytest

from scheduler.service import health, notices, runs
from scheduler.service.caller import OWNER
from scheduler.workspace import courier
from storage import notices as outbox
from storage.runs import Trigger, label
from tests.support.board import FILTER, agent, automatic, echo, run, status
from tests.support.model import finish, say
from tests.support.receivers import http_receiver, smtp_server
from tests.support.running import settled
from tests.support.waiting import eventually

# Apprise imports this module of the standard library where it still exists.
pytestmark = pytest.mark.filterwarnings("ignore:'imghdr' is deprecated:DeprecationWarning")

PUBLIC = 'public_url = "https://agents.example.com"'
NOTIFY = 'notify = ["team"]\n'
DAY = 86_400


@pytest.fixture
def receiver():
    with http_receiver() as served:
        served.toml = f'[channels]\nteam = "json://{served.address}/hook"\n'
        yield served


async def emptied(core):
    async def is_empty():
        return not await core.store.read(outbox.pending)

    await eventually(is_empty)


def texts(receiver):
    """Without their links."""
    return [body["message"].rpartition("\n\n")[0] for body in receiver.bodies]


async def titles(core, receiver):
    await emptied(core)
    return [body["title"] for body in receiver.bodies]


async def failing(core, attempts=1):
    """The latest notice, once that attempt has failed and it waits for the next."""

    async def has_failed():
        notice = (await core.store.read(outbox.page, None, 1))[0]
        settled = notice.due_at != core.clock.now() + courier.LEASE
        return notice.error and notice.attempts == attempts and settled and notice

    return await eventually(has_failed)


async def test_a_result_reaches_a_mail_server_and_an_http_receiver_with_its_link(cores, receiver):
    async with smtp_server() as mailbox:
        text = f'{receiver.toml}mail = "{mailbox.url}"\n' + echo(extra='title = "Risks"\nnotify = ["team", "mail"]')
        async with cores.open(text, PUBLIC) as core:
            await run(core, context="Café <script>alert(1)</script>")
            await emptied(core)
            assert [each.status for each in await notices.page(core, OWNER, "r1")] == ["sent", "sent"]
    (body,), (mail,) = receiver.bodies, mailbox.messages
    assert (body["title"], body["type"], mail["subject"]) == ("Risks", "success", "Risks")
    assert body["message"] == "Café <script>alert(1)</script>\n\nhttps://agents.example.com/issues/1"
    assert "https://agents.example.com/issues/1" in mail.get_body().get_content()
    assert mail.get_body(["html"]) is None or "<script>" not in mail.get_body(["html"]).get_content()


async def test_a_notice_survives_a_502_and_a_restart_and_never_changes_its_run(cores, receiver):
    receiver.status = 502
    async with cores.open(receiver.toml + echo(extra=NOTIFY), PUBLIC) as core:
        done = await run(core, context="The report.")
        cores.clock.set((await failing(core)).due_at)
        waiting = await failing(core, attempts=2)
        assert waiting.due_at - cores.clock.now() == 10
        (problem,) = (await health.status(core, OWNER)).problems
        assert "'team' failed" in problem
        assert "502" in problem
        assert (await runs.get(core, OWNER, done.run_id, steps=True), await status(core, 1)) == (done, "in_review")
    receiver.status = 200
    async with cores.open() as core:
        cores.clock.set(waiting.due_at)
        await emptied(core)
        assert (await health.status(core, OWNER)).problems == []
    assert texts(receiver) == ["The report."]


async def test_a_notice_that_is_given_up_stays_visible_and_a_good_trial_sends_it(cores, receiver, monkeypatch):
    monkeypatch.setattr(courier, "MAX_ATTEMPTS", 1)
    receiver.status = 500
    async with cores.open(receiver.toml + echo(extra=NOTIFY + 'title = "Risks"'), PUBLIC) as core:
        await run(core, context="report")
        assert (await failing(core)).status == "failed"
        assert "given up" in (await health.status(core, OWNER)).problems[0]
        assert "500" in (await notices.trial(core, OWNER))[0].error
        receiver.status = 200
        assert await notices.trial(core, OWNER) == [notices.Trial("team", None)]
        assert await titles(core, receiver) == ["A trial notice from Watchbill", "Risks"]


async def test_a_trial_names_what_is_wrong_with_a_channel_and_never_its_url(cores, caplog):
    text = '[channels]\nunset = "${SLACK_URL}"\nodd = "nosuch://very-secret-token"\nbad = "tgram://very-secret-token"\n'
    async with cores.open(text, PUBLIC) as core:
        errors = {trial.channel: trial.error for trial in await notices.trial(core, OWNER)}
    assert "SLACK_URL is not set" in errors["unset"]
    assert "cannot use its URL" in errors["odd"]
    assert "very-secret" not in f"{errors}{caplog.text}"


async def test_a_channel_that_hangs_delays_no_other(cores, receiver):
    text = f'{receiver.toml}slow = "json://{receiver.address}/hang?rto=40"\n' + echo(extra='notify = ["slow", "team"]')
    async with cores.open(text, PUBLIC) as core:
        for context in ("one", "two"):
            await run(core, context=context)
        await eventually(lambda: len(receiver.bodies) == 2)
        assert texts(receiver) == ["one", "two"]
        receiver.released.set()
        await emptied(core)


async def test_two_couriers_on_one_store_send_each_notice_once(cores, receiver):
    async with cores.open(receiver.toml + echo(extra=NOTIFY), PUBLIC) as core:
        surroundings = courier.Surroundings(core.settings, core.environment, core.scrub, core.base_url)
        second = asyncio.create_task(courier.deliver(core.store, core.clock, lambda: surroundings))
        for number in range(5):
            await run(core, context=str(number))
        await emptied(core)
        second.cancel()
        await asyncio.wait([second])
    assert sorted(texts(receiver)) == list("01234")


async def test_a_notice_whose_sender_died_is_sent_when_its_lease_is_over(cores, receiver):
    def queue_and_claim(tx):
        outbox.add(tx, channel="team", automation="echo", tone="info", title="Orphan", body="text", path="/")
        return outbox.claim(tx, "team", courier.LEASE)

    async with cores.open(receiver.toml + echo(), PUBLIC) as core:
        cores.clock.set((await core.store.write(queue_and_claim)).due_at)
        assert await titles(core, receiver) == ["Orphan"]


async def test_empty_and_dry_runs_are_silent_and_notify_on_chooses_the_rest(cores, receiver):
    chosen = echo("chosen", NOTIFY + 'notify_on = ["nothing_found"]', "run_only")
    async with cores.open(receiver.toml + echo(extra=NOTIFY) + chosen, PUBLIC) as core:
        await run(core)
        for context in ("report", "fail"):
            await run(core, context=context, dry_run=True)
            await run(core, "chosen", context)
        empty = await run(core, "chosen")
        assert await titles(core, receiver) == ["chosen: nothing found"]
    assert receiver.bodies[0]["message"].endswith(f"https://agents.example.com/runs/{empty.run_id}")


async def test_a_streak_sends_one_notice_a_day_and_one_at_its_end(cores, receiver):
    async with cores.open(receiver.toml + echo(extra=NOTIFY, mode="run_only"), PUBLIC) as core:
        for pause in (3600, 3600, DAY - 7200, 60):
            await run(core, context="fail: no route")
            await emptied(core)
            cores.clock.advance(pause)
        for context in ("", "", "fail"):
            await run(core, context=context)
        failed = "echo failed (command_failed)"
        assert await titles(core, receiver) == [failed, failed, "echo works again", failed]
    first, second, relief, _ = texts(receiver)
    assert "no route" in first
    assert second.startswith("4 runs in a row")
    assert "after 4 failed or skipped runs" in relief


async def test_a_skip_and_a_run_that_is_not_ready_are_told(cores, receiver):
    unready = '[automations.unready]\ncommand = ["true"]\nenv = { A = "${MISSING}" }\n' + NOTIFY
    observed = '[automations.observed]\ncommand = ["true"]\nobserve_only = true\n' + NOTIFY
    async with cores.open(receiver.toml + unready + observed, PUBLIC) as core:
        await run(core, "unready")
        await run(core, "observed")
        assert await titles(core, receiver) == ["unready failed (not_ready)", "observed was skipped (proposed)"]


@pytest.mark.parametrize("dry_run", [False, True])
async def test_a_call_that_waits_for_approval_sends_a_link(cores, receiver, dry_run):
    async with cores.open(receiver.toml + echo(extra=NOTIFY + 'approve = ["command"]'), PUBLIC) as core:
        assert (await run(core, context="report", dry_run=dry_run)).status == "awaiting_input"
        assert await titles(core, receiver) == ["echo needs approval"]
    assert "`watchbill approve r1`" in receiver.bodies[0]["message"]
    assert receiver.bodies[0]["message"].endswith("https://agents.example.com/runs/r1")


async def test_a_spent_daily_budget_sends_one_notice_however_many_runs_wait(cores, receiver, model):
    model.script("one", finish())
    quiet = NOTIFY + 'notify_on = ["failure"]'
    text = receiver.toml + model.toml("one") + model.toml("two") + agent("one", quiet) + agent("two", quiet)
    async with cores.open(text, PUBLIC + "\ndaily_budget = { tokens = 100 }") as core:
        await run(core, "one")
        for name in ("one", "two", "one"):
            await runs.start(core, OWNER, name)
        assert await titles(core, receiver) == ["Runs are waiting: a daily budget is spent"]


async def test_a_filtered_run_is_silent(cores, receiver, model):
    model.script("triage", say('{"answers": [{"answer": "no"}]}'))
    async with cores.open(receiver.toml + model.toml("triage") + agent("triage", NOTIFY + FILTER), PUBLIC) as core:
        delivered = await automatic(core, "triage", Trigger.WEBHOOK, input="{}")
        assert (await settled(core, label(delivered.id))).reason == "filtered"
        assert await notices.page(core, OWNER) == []


async def test_the_breaker_is_told_even_within_a_streak(cores, receiver, model):
    model.script("flop", finish("failed", "The export failed."))
    text = receiver.toml + model.toml("flop") + agent("flop", NOTIFY + "pause_after = 2")
    async with cores.open(text, PUBLIC) as core:
        for _ in range(2):
            await settled(core, label((await automatic(core, "flop")).id))
        told = await titles(core, receiver)
    assert told == ["flop failed (agent_failed)", "flop is paused after 2 failed runs in a row"]


async def test_a_long_result_is_fitted_to_the_channel_and_keeps_its_link(cores, receiver):
    text = f'[channels]\nteam = "ntfy://{receiver.address}/topic?mode=private"\n' + echo(extra=NOTIFY)
    async with cores.open(text, PUBLIC) as core:
        await run(core, context="ü" * 50_000)
        await emptied(core)
    (body,) = receiver.bodies
    assert 3_000 < len(body["message"].encode()) < 4_096
    assert body["message"].endswith("ü…\n\nhttps://agents.example.com/issues/1")


async def test_mentions_and_markup_stay_text_in_a_chat(cores, receiver):
    text = f'[channels]\nteam = "mmost://{receiver.address}/token"\n' + echo(extra=NOTIFY)
    async with cores.open(text, PUBLIC) as core:
        await run(core, context="@channel (@here) <!everyone> <@U1> ![x](http://example.com/x.png) team@example.com")
        await emptied(core)
    said = receiver.bodies[0]["text"]
    assert not any(live in said for live in ("@channel", "@here", "<!everyone", "@U1", "[x](")), said
    assert "@channel (@here)" in said.replace("\u200b", "").replace("\\", "")
    assert "team@example" in said


def test_a_notice_that_failed_before_a_kill_arrives_with_the_new_daemons_link(watchbill, receiver):
    receiver.status = 502
    watchbill.configure(receiver.toml + echo(extra=NOTIFY)).start().run("echo", context="The report.")
    watchbill.until(lambda: watchbill.call("notices.page")[0]["error"])
    watchbill.kill()
    receiver.status = 200
    assert watchbill.start().call("notices.trial") == [{"channel": "team", "error": None}]
    watchbill.until(lambda: len(receiver.bodies) == 2)
    assert f"The report.\n\n{watchbill.url}/issues/1" in [body["message"] for body in receiver.bodies]

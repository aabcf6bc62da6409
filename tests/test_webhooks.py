"""What becomes of a delivery, from its token to its run."""

import asyncio
import json
from urllib.parse import urlencode

import pytest

from scheduler.config.secrets import Scrubber
from scheduler.config.webhook import Webhook
from scheduler.errors import Forbidden, Refusal
from scheduler.runs import lifecycle
from scheduler.service import automations, runs, webhooks
from scheduler.service.caller import OWNER, Caller, Role
from scheduler.triggers.webhooks import judge
from storage import deliveries
from tests.support.hooks import FORM, SECRET, SIGNED, from_github, hooked, sending
from tests.support.peers import peer
from tests.support.waiting import eventually

DAY = 86_400
PICKY = """events = ["issues"]
when = "body.action == 'opened'"
schema = { type = "object", required = ["issue"], properties.issue.properties.number.type = "integer" }
"""
OPENED = {"action": "opened", "issue": {"number": 7}}


async def test_a_url_survives_edits_removal_and_restarts(cores):
    async with sending(cores, hooked()) as hooks:
        url = await hooks.url()
        await hooks.post()
        await cores.edit(hooks.core, hooked(name="other"))
        await hooks.post(status=404)
        await cores.edit(hooks.core, hooked('fields = ["a"]') + hooked(name="other"))
        assert (await hooks.run({"a": 1, "b": 2})).output == '{"a":1}'
    async with sending(cores) as hooks:
        assert await hooks.url() == url != await hooks.url("other")


async def test_rotating_ends_the_old_url_at_once(cores):
    async with sending(cores, hooked(SIGNED) + hooked(SIGNED, "other")) as hooks:
        for name, headers in (("hook", from_github(b"{}")), ("other", None)):
            await hooks.post(b"{}", from_github(b"{}"), name)
            new = await webhooks.rotate(hooks.core, OWNER, name)
            await hooks.post(b"{}", headers, name, status=404)
            assert (await hooks.client.post(new.url, content=b"{}", headers=from_github(b"{}"))).status_code == 200


async def test_a_changed_secret_holds_from_the_next_delivery(cores):
    async with sending(cores, hooked()) as hooks:
        await hooks.post()
        await cores.edit(hooks.core, hooked(SIGNED))
        await hooks.post(status=401)
        await cores.edit(hooks.core, hooked(SIGNED.replace(SECRET, "the-next-secret")))
        await hooks.post(b"{}", from_github(b"{}", secret="the-next-secret"))


async def test_only_an_admin_sees_the_url_and_only_a_person_the_log(cores):
    async with sending(cores, hooked()) as hooks:
        with pytest.raises(Forbidden):
            await webhooks.url(hooks.core, Caller("p", "p", Role.MEMBER), "hook")
        with pytest.raises(Forbidden):
            await webhooks.page(hooks.core, Caller("a", "a", Role.ASSISTANT), "hook")


async def test_each_check_answers_before_the_next_is_made(cores):
    async def signed(body, event="issues", status=200):
        raw = body if isinstance(body, bytes) else json.dumps(body).encode()
        return await hooks.post(raw, from_github(raw, event, "same"), status=status)

    huge = b" " * 5_000_001
    async with sending(cores, hooked(SIGNED + PICKY)) as hooks:
        for token in ("x" * 43, "%00"):
            assert (await hooks.client.post(f"{hooks.core.url}/hooks/{token}", content=huge)).status_code == 404
        assert "5 MB" in (await hooks.post(huge, status=413))["error"]
        await hooks.post(b"{", {"X-GitHub-Event": "ping"}, status=401)
        assert await hooks.log() == []

        await automations.pause(hooks.core, OWNER, "hook")
        await signed(b"{", "ping")
        assert "not JSON" in (await signed(b"{", status=400))["error"]
        await signed({}, "push")
        await automations.resume(hooks.core, OWNER, "hook")
        await signed({}, "push")
        assert await signed({"action": "closed"}) == {"status": "ignored", "run_id": None, "reason": "condition"}
        assert await signed(OPENED) == {"status": "accepted", "run_id": "r1"}
        assert "$.issue.number" in (await signed(OPENED | {"issue": {"number": "7"}}, status=422))["error"]
        assert await signed(OPENED) == {"status": "duplicate", "run_id": "r1"}

        assert [each.reason or each.status for each in await hooks.log()] == [
            *("handshake", "unreadable", "paused", "event", "condition", "accepted", "schema", "duplicate")
        ]
        assert await hooks.run_count() == 1


async def test_a_body_with_no_length_is_read_only_up_to_the_limit(cores):
    sent = 0

    async def endless():
        nonlocal sent
        while True:
            sent += 1
            yield b" " * 1_000_000

    async with sending(cores, hooked('payload = "none"')) as hooks:
        await hooks.post(endless(), status=413)
        assert sent == 6
        assert (await hooks.post(b'"' + b"x" * 4_999_998 + b'"'))["status"] == "accepted"


async def test_bodies_that_cannot_be_read_are_refused_with_the_cause(cores):
    async with sending(cores, hooked()) as hooks:
        await hooks.post(b"[" * 100 + b"]" * 100)
        for depth in (101, 1_000_000):
            assert "100 levels" in (await hooks.post(b"[" * depth + b"]" * depth, status=400))["error"]
        for body in (b"plain words", b'{"a": NaN}', b'{"a": "\xff"}', b"9" * 10_000):
            assert "not JSON" in (await hooks.post(body, status=400))["error"]
        for body in (b"plain words", b"payload=%7B", b"a=%ff", b"a=1&" * 10_001):
            await hooks.post(body, FORM, status=400)
        assert await hooks.run_count() == 1


async def test_json_and_forms_are_read_as_senders_write_them(cores):
    cases = [
        (b"a=1&b=x+%C3%A9&c=&a=2&d[e]=3", FORM, {"a": ["1", "2"], "b": "x é", "c": "", "d[e]": "3"}),
        (urlencode({"payload": '{"a": "x=y&z"}'}).encode(), FORM, {"a": "x=y&z"}),
        (b' {"a": "x=y"}', FORM, {"a": "x=y"}),
        (
            b'\xef\xbb\xbf{"a":\r\n12345678901234567890123}',
            {"Content-Type": "text/plain"},
            {"a": 12345678901234567890123},
        ),
        (rb'{"a": "cut \ud83d", "b": "\u0000"}', None, {"a": "cut \ufffd", "b": "\ufffd"}),
        (b"", None, {}),
    ]
    async with sending(cores, hooked('when = "size(body) < 9"')) as hooks:
        for body, headers, expected in cases:
            assert json.loads((await hooks.run(body, headers)).output) == expected


async def test_slacks_challenge_is_answered_even_while_paused(cores):
    async with sending(cores, hooked(PICKY, automation='command = "true"\npaused = true')) as hooks:
        assert (await hooks.post({"type": "url_verification", "challenge": "say this"}))["challenge"] == "say this"
        assert await hooks.run_count() == 0


async def test_a_condition_that_cannot_be_evaluated_ignores_the_delivery_and_logs_why(cores):
    async with sending(cores, hooked("when = \"headers['x-team'] == 'a' && body.level > 1\"")) as hooks:
        assert (await hooks.post({"level": 2}, {"X-Team": "a"}))["status"] == "accepted"
        answer = await hooks.post({}, {"X-Team": "a"})
        assert answer == {"status": "ignored", "run_id": None, "reason": "condition_error"}
        assert "no field 'level'" in (await hooks.log())[-1].message


@pytest.mark.parametrize(
    "when",
    [
        "body.a.b == 1 && has(body.a.c) && !has(body.a.z) && !has(body.z)",
        "size(body) == 3 && size(body.a) == 2",
        "body.size() == 3 && body.a.size () == 2",
        "body['a'].c == null && body.a['b'] == 1",
        "'c' in body.a && body.a.b == 1",
        "body.list.exists(each, each.body == 'x') && body.list[0].n == 2",
        "body.body.startsWith('te') && body\n.a.b == 1",
    ],
)
def test_a_condition_sees_all_that_it_names(when):
    body = b'{"a": {"b": 1, "c": null}, "list": [{"body": "x", "n": 2}], "body": "text"}'
    assert judge(Webhook(when=when), {}, body, Scrubber()).objection is None


async def test_the_payload_mode_decides_what_a_command_is_given_and_it_stays_data(cores):
    body = {"issue": {"title": "$(touch made); `touch made`", "number": 7}}
    config = hooked(automation='command = "cat"') + hooked('fields = ["issue.number", "gone"]', "fields")
    async with sending(cores, config + hooked('payload = "none"', "none")) as hooks:
        run = await hooks.run(body)
        assert (run.trigger, json.loads(run.output)) == ("webhook", body)
        assert not (cores.folder / "made").exists()
        assert json.loads((await hooks.run(body, name="fields")).output) == {"issue.number": 7, "gone": None}
        assert (await hooks.run(body, name="none")).outcome == "nothing_found"


async def test_duplicates_are_known_per_automation_and_across_restarts(cores):
    key = {"Idempotency-Key": "once"}
    async with sending(cores, hooked() + hooked(name="other")) as hooks:
        answers = await asyncio.gather(*(hooks.post(headers=key) for _ in range(8)))
        assert sorted(each["status"] for each in answers) == ["accepted", *["duplicate"] * 7]
        assert (await hooks.post(headers=key, name="other"))["status"] == "accepted"
        assert [(await hooks.post({"id": "alike"}))["status"] for _ in range(2)] == ["accepted"] * 2
    async with sending(cores) as hooks:
        assert await hooks.post(headers=key) == {"status": "duplicate", "run_id": answers[0]["run_id"]}


async def test_dedupe_takes_the_id_from_the_body_if_it_is_all_there(cores):
    async with sending(cores, hooked('dedupe = "[id, action]"')) as hooks:
        for body, second in (
            ({"id": 0, "action": "a"}, "duplicate"),
            ({"id": 0, "action": "b" * 9000}, "duplicate"),
            ({"id": 0, "action": "b" * 9001}, "duplicate"),
            ({"action": "a"}, "accepted"),
        ):
            assert [(await hooks.post(body))["status"] for _ in range(2)] == ["accepted", second]


async def test_pruning_the_log_keeps_ids_for_a_week(cores):
    key = {"Idempotency-Key": "once"}
    async with sending(cores, hooked()) as hooks:
        await hooks.run(headers=key)
        for days, status in ((6.9, "duplicate"), (0.2, "accepted")):
            cores.clock.advance(days * DAY)
            await hooks.core.store.write(deliveries.prune, cores.clock.now() - 60, 100)
            assert await hooks.log() == []
            assert (await hooks.post(headers=key))["status"] == status


async def test_keep_runs_prunes_the_log(cores):
    async with sending(cores, '[server]\nkeep_runs = "1d"\n' + hooked()) as hooks:
        await hooks.run()
        cores.clock.advance(DAY / 2)
        await hooks.run()
    cores.clock.advance(DAY * 0.75)
    async with sending(cores) as hooks:

        async def only_the_newer():
            return [each.id for each in await hooks.log()] == ["d2"]

        await eventually(only_the_newer)
        assert (await webhooks.get(hooks.core, OWNER, "d2")).body == "{}"


async def test_a_full_queue_refuses_new_deliveries_but_still_knows_duplicates(cores, monkeypatch):
    monkeypatch.setattr(lifecycle, "MAX_QUEUED", 1)
    async with sending(cores, hooked(automation='command = ["sleep", "60"]')) as hooks:
        await hooks.post()
        await hooks.post(headers={"Idempotency-Key": "queued"})
        assert "limit" in (await hooks.post(headers={"Idempotency-Key": "late"}, status=429))["error"]
        assert (await hooks.post(headers={"Idempotency-Key": "queued"}))["status"] == "duplicate"
        await runs.cancel(hooks.core, OWNER, "r2")
        assert (await hooks.post(headers={"Idempotency-Key": "late"}))["status"] == "accepted"
        for run_id in ("r3", "r1"):
            await runs.cancel(hooks.core, OWNER, run_id)


@pytest.mark.sqlite
async def test_a_full_disk_gets_503_and_the_resend_is_accepted(cores):
    body, key = {"text": "x" * 200_000}, {"Idempotency-Key": "once"}
    async with sending(cores, hooked()) as hooks:
        await hooks.url()
        await hooks.core.store.write(lambda tx: tx.all("PRAGMA max_page_count = 1"))
        await hooks.post(body, key, status=503)
        await hooks.core.store.write(lambda tx: tx.all("PRAGMA max_page_count = 1000000"))
        assert await hooks.post(body, key) == {"status": "accepted", "run_id": "r1"}


async def test_a_secret_that_is_not_set_lets_nothing_in(cores, caplog):
    async with sending(cores, hooked('signature = "github"\nsecret = "${HOOK_SECRET}"')) as hooks:
        await hooks.post(b"{}", from_github(b"{}", secret=""), status=503)
        assert "HOOK_SECRET" in caplog.text
        assert await hooks.run_count() == 0


async def test_no_credential_secret_or_token_is_stored(cores):
    seal = f'signature = {{ header = "X-Seal", prefix = "sha256=" }}\nsecret = "{SECRET}"'
    async with sending(cores, hooked(seal)) as hooks:
        url = await hooks.url()
        body = json.dumps({"hook": url, "plain": SECRET, "escaped": "?"}).replace("?", f"\\u0061{SECRET[1:]}").encode()
        credentials = dict.fromkeys(("Authorization", "Cookie", "X-Api-Key", "X-Gitlab-Token"), "credential")
        headers = {"X-Seal": from_github(body)["X-Hub-Signature-256"], "X-Original-Uri": url, "X-Note": SECRET}
        run = await hooks.run(body, credentials | headers | {"Idempotency-Key": "kept"})
        logged = await webhooks.get(hooks.core, OWNER, "d1")
        assert logged.headers["idempotency-key"] == "kept"
        assert json.loads(run.output)["escaped"] == "[redacted]"
        for hidden in (SECRET, url.rpartition("/")[2], "credential", "sha256="):
            assert hidden not in f"{logged} {run}"


async def test_a_manual_run_takes_json_as_the_payload_and_other_text_as_a_message(cores):
    async def run(context):
        return await runs.run(hooks.core, OWNER, "hook", context)

    async with sending(cores, hooked(PICKY + 'fields = ["issue.number"]')) as hooks:
        closed = await run(json.dumps(OPENED | {"action": "closed"}))
        assert (closed.trigger, closed.output) == ("manual", '{"issue.number":7}')
        for message in ("Look at issue 7", "[urgent] issue 7", "7"):
            assert (await run(message)).output == message
        with pytest.raises(Refusal, match=r"\$\.issue\.number"):
            await run('{"issue": {"number": "7"}}')
        with pytest.raises(Refusal, match="100 levels"):
            await run("[" * 101 + "]" * 101)


async def test_githubs_published_payloads_get_the_right_verdict_as_json_and_as_forms(cores):
    index = peer("github", "node_modules/@octokit/webhooks-examples/api.github.com/index.json")
    examples = [(event["name"], body) for event in json.loads(index.read_bytes()) for body in event["examples"]]
    assert len(examples) >= 329
    rules = """events = ["issues", "pull_request", "push"]
    when = "body.action in ['opened', 'edited']"
    schema = { required = ["issue"] }"""

    def expected(event, body):
        if event not in ("issues", "pull_request", "push"):
            return "handshake" if event == "ping" else "event"
        if body.get("action") not in ("opened", "edited"):
            return "condition" if "action" in body else "condition_error"
        return "accepted" if "issue" in body else "schema"

    async def deliver(event, body, as_form):
        raw = (urlencode({"payload": json.dumps(body)}) if as_form else json.dumps(body, ensure_ascii=False)).encode()
        headers, verdict = from_github(raw, event) | (FORM if as_form else {}), expected(event, body)
        answer = await hooks.post(raw, headers, status=422 if verdict == "schema" else 200)
        assert answer.get("reason", answer.get("status", "schema")) == verdict
        if verdict == "accepted":
            assert json.loads((await hooks.ended(answer["run_id"])).output) == body
        return verdict

    async with sending(cores, hooked(SIGNED + rules)) as hooks:
        await hooks.url()
        verdicts = await asyncio.gather(*(deliver(*each, as_form) for each in examples for as_form in (False, True)))
        assert len(set(verdicts)) == 6

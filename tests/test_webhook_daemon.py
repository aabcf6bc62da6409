"""Webhooks as their users meet them: over HTTP, from the terminal, and through an assistant."""

import json
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlsplit

import httpx2
import pytest

from tests.support.hooks import SECRET, SIGNED, from_github, hooked
from tests.support.instance import ROOT
from tests.support.model import call, finish, say
from tests.support.terminal import Terminal
from tests.support.waiting import PATIENCE, until

EXAMPLE = ROOT / "examples" / "github-triage"
EXPOSED = 'command = ["cat"]\ncommand_effect = "read"\nexpose = true\n'
RULES = """events = ["issues"]
when = "body.action == 'opened'"
fields = ["issue.title"]
schema = { type = "object", required = ["issue"] }
example = { action = "opened", issue = { title = "A crash" } }
"""
WIDE = {"properties": {f"field_{n}": {"description": f"What field {n} holds"} for n in range(250)}}


@pytest.fixture
def http():
    with httpx2.Client(trust_env=False, timeout=PATIENCE) as client:
        yield client


@pytest.fixture(scope="module")
def daemon(shared_watchbill):
    config = hooked(SIGNED + RULES, "tried", EXPOSED + "paused = true") + hooked(RULES, "live")
    config += "".join(hooked(f"schema = '{json.dumps(WIDE)}'", f"wide-{n}", EXPOSED) for n in range(4))
    return shared_watchbill.configure(config + '[automations.plain]\ncommand = "true"').start()


def test_the_commands_lead_from_a_url_to_a_replay(daemon, http):
    terminal = Terminal(daemon)
    old = terminal.json("webhook", "url", "live")["url"]
    url = terminal("webhook", "rotate", "live").stdout.strip()
    body = {"action": "closed", "issue": {"title": "\x1b[2J"}}
    answers = [http.post(each, json=body, headers={"X-GitHub-Event": "issues"}) for each in (old, url)]
    assert [each.status_code for each in answers] == [404, 200]

    (logged,) = terminal.json("webhook", "deliveries", "live")
    assert re.search(rf"{logged['id']} .* issues +ignored .*`when`", terminal("webhook", "deliveries", "live").stdout)
    assert json.loads(terminal("webhook", "show", logged["id"]).stdout) == body
    assert "nothing was queued" in terminal("webhook", "replay", "live", "--since", "1h").stdout
    (run,) = terminal.json("webhook", "replay", logged["id"])
    assert json.loads(daemon.wait(run["run_id"])["output"]) == {"issue.title": "\x1b[2J"}
    assert not any(each.rpartition("/")[2] in daemon.log for each in (old, url))
    assert "has no webhook" in terminal("webhook", "url", "plain", status=2).stderr


def test_a_saved_payload_goes_through_the_checks_as_a_dry_run_while_paused(daemon, tmp_path):
    terminal, saved = Terminal(daemon), tmp_path / "payload.json"
    saved.write_text('{"action": "opened", "issue": {"title": "Café"}}', "utf-16")
    run = terminal.json("webhook", "test", "tried", saved)
    assert (run["dry_run"], run["trigger"], run["output"]) == (True, "webhook", '{"issue.title":"Café"}')
    assert terminal.json("webhook", "test", "tried", saved, "--event", "push")["reason"] == "event"
    assert terminal.json("webhook", "test", "tried", saved, "-H", "X-GitHub-Event: push")["reason"] == "event"
    assert "'issue'" in terminal("webhook", "test", "tried", "-", stdin='{"action": "opened"}', status=1).stdout
    assert "5 MB" in terminal("webhook", "test", "tried", "-", stdin=" " * 5_000_001, status=2).stderr
    assert terminal.json("webhook", "deliveries", "tried") == []


async def test_an_assistant_learns_the_whole_trigger_but_not_its_url_or_secret(daemon):
    token = daemon.call("webhooks.url", name="tried")["url"].rpartition("/")[2]
    pages, cursor = [], None
    async with daemon.stdio() as assistant:
        while cursor or not pages:
            pages.append((await assistant.call_tool("list_agents", {"cursor": cursor})).structured_content)
            cursor = pages[-1].get("next_cursor")
        tried, *wide = (agent["trigger"] for page in pages for agent in page["agents"])
        arguments = {"agent": "tried", "context": tried["example"], "dry_run": True}
        run = (await assistant.call_tool("run_agent", arguments)).structured_content
    assert run["output"] == '{"issue.title":"A crash"}'
    assert (tried["payload"], tried["fields"], tried["events"]) == ("fields", ["issue.title"], ["issues"])
    assert (tried["when"], tried["schema"]["required"]) == ("body.action == 'opened'", ["issue"])
    assert len(pages) > 1 and [each["schema"] for each in wide] == [WIDE] * 4
    assert token not in str(pages) and SECRET not in str(pages)


def test_a_kill_during_a_flood_loses_no_acknowledged_delivery_and_a_resend_runs_nothing_twice(watchbill, http):
    watchbill.configure(hooked(SIGNED, automation='command = ["sleep", "60"]\ncommand_effect = "read"')).start()
    url, total, acknowledged = watchbill.call("webhooks.url", name="hook")["url"], 240, {}

    def send(number):
        return http.post(url, content=b"{}", headers=from_github(b"{}", delivery=str(number))).json()

    def flood(number):
        with suppress(httpx2.TransportError):
            acknowledged[number] = send(number)["run_id"]
        if len(acknowledged) >= 100:
            watchbill.process.send_signal(signal.SIGKILL)

    with ThreadPoolExecutor(16) as senders:
        list(senders.map(flood, range(total)))
        assert watchbill.process.wait() == -signal.SIGKILL and len(acknowledged) < total
        url = watchbill.start().url + urlsplit(url).path
        again = list(senders.map(send, range(total)))
    assert all(again[number] == {"status": "duplicate", "run_id": run_id} for number, run_id in acknowledged.items())
    stored = [run["run_id"] for run in Terminal(watchbill).json("runs", "--limit", 1000)]
    assert sorted(stored) == sorted(each["run_id"] for each in again)


def test_the_triage_example_brings_forty_issues_to_the_approval_list_and_labels_only_the_approved(
    watchbill, model, connector, http
):
    def reply(request):
        if not request.tools:
            return say('{"answers": [{"answer": "no", "reason": "It reports a fault."}]}')
        number = re.search(r'"issue.number":(\d+)', request.said[-1])[1]
        return (call("github__read"), call("github__write", text=f"bug on {number}"), finish())[request.turn]

    model.script("m", reply)
    shutil.copytree(EXAMPLE, watchbill.folder, dirs_exist_ok=True)
    config = re.sub(
        r"\[connectors.github\]\nurl.*\nheaders.*\n", lambda _: connector.toml("github"), watchbill.config.read_text()
    )
    config = re.sub("search_issues|issue_read", "read", config).replace("issue_write", "write")
    config = re.sub('model = ".*"', 'model = "m"', config) + model.toml("m")
    watchbill.configure(config, env={"GITHUB_WEBHOOK_SECRET": SECRET}).start()

    url, opened = watchbill.call("webhooks.url", name="triage")["url"], (EXAMPLE / "issue-opened.json").read_bytes()
    bodies = [opened.replace(b"41", b"%d" % number) for number in range(40)]
    run_ids = [http.post(url, content=body, headers=from_github(body)).json()["run_id"] for body in bodies]
    assert watchbill.wait(run_ids[-1])["status"] == "awaiting_input"
    until(lambda: len(watchbill.call("approvals.waiting")) == 40)
    assert connector.writes == []
    watchbill.call("approvals.decide", run_ids=[run_ids[7]], approve=True)
    assert watchbill.wait(run_ids[7])["outcome"] == "done"
    assert connector.writes == ["bug on 7"]

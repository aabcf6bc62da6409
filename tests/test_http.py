import asyncio

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.stdio import ECHO, HELD, envelope
from tests.support.waiting import eventually, until

PUBLIC = 'public_url = "https://agents.example"'
OTHER = """
[automations.other]
command = ["true"]
expose = true
"""
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
ACCEPT = {"Accept": "application/json, text/event-stream"}


@pytest.fixture(scope="module")
def served(shared_watchbill):
    return shared_watchbill.configure(ECHO + OTHER, server=PUBLIC).start()


@pytest.fixture(scope="module")
def stranger(served):
    with httpx2.Client(base_url=served.url, headers=ACCEPT, trust_env=False) as client:
        yield client


@pytest.fixture(scope="module")
def key(served):
    return {"Authorization": f"Bearer {served.key()}"}


@pytest.mark.parametrize("path", ["/mcp", "/mcp/"])
def test_mcp_needs_a_key_on_loopback_too_and_never_redirects(stranger, key, path):
    refused = stranger.post(path, json=PING)
    assert refused.status_code == 401
    assert "resource_metadata" in refused.headers["www-authenticate"]
    assert stranger.post(path, json=PING, headers={"Authorization": "Bearer wrong"}).status_code == 401
    answered = stranger.post(path, json=PING, headers=key)
    assert answered.status_code == 200
    assert "mcp-session-id" not in answered.headers


@pytest.mark.parametrize("path", ["/mcp", "/healthz", "/metrics", "/", "/hooks/token", "/register"])
@pytest.mark.parametrize(
    "host", ["evil.example", "localhost.evil.example", "evil.example@localhost", "localhost:x", ""]
)
def test_a_foreign_host_is_refused_on_every_path(stranger, key, path, host):
    response = stranger.post(path, json=PING, headers={**key, "Host": host})
    assert response.status_code == 421
    assert "public_url" in response.text


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:9000", "[::1]:8470", "agents.example", "agents.example:443"])
def test_loopback_names_and_the_public_host_are_served(stranger, key, host):
    assert stranger.post("/mcp", json=PING, headers={**key, "Host": host}).status_code == 200


@pytest.mark.parametrize(
    ("origin", "at_mcp", "elsewhere"),
    [
        ("{own}", 200, 200),
        ("https://agents.example", 200, 200),
        ("https://claude.ai", 200, 403),
        ("https://chatgpt.com", 200, 403),
        ("http://localhost:6274", 200, 403),
        ("http://claude.ai", 403, 403),
        ("https://claude.ai.evil.example", 403, 403),
        ("https://evil.example", 403, 403),
        ("null", 403, 403),
    ],
)
def test_only_assistants_may_come_from_another_origin_and_only_to_mcp(served, stranger, key, origin, at_mcp, elsewhere):
    headers = {**key, "Origin": origin.format(own=served.url)}
    assert stranger.post("/mcp", json=PING, headers=headers).status_code == at_mcp
    assert stranger.get("/healthz", headers=headers).status_code == elsewhere


def test_the_plain_twin_of_the_public_address_is_a_foreign_origin(stranger):
    headers = {"Host": "agents.example", "Origin": "http://agents.example"}
    assert stranger.get("/healthz", headers=headers).status_code == 403


def test_the_public_url_is_followed_without_a_restart(served, stranger):
    def status(host):
        return stranger.get("/healthz", headers={"Host": host}).status_code

    served.configure(ECHO + OTHER, server='public_url = "https://Tünnel.example"')
    until(lambda: status("xn--tnnel-kva.example") == 200)
    assert status("agents.example") == 421
    served.configure(ECHO + OTHER, server=PUBLIC)
    until(lambda: status("agents.example") == 200)


def test_health_is_open_and_metrics_need_a_key(stranger, key):
    assert stranger.get("/healthz").json() == {"status": "ok"}
    assert stranger.get("/metrics").status_code == 401
    families = text_string_to_metric_families(stranger.get("/metrics", headers=key).text)
    samples = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert samples["watchbill_automations",] == 2
    assert samples["watchbill_healthy",] == 1
    assert samples["watchbill_runs", "queued"] == 0


async def test_a_narrowed_key_reaches_only_its_agents(served):
    run_id = served.run("other")["run_id"]
    async with served.http(served.key(["echo"])) as client:
        listed = await client.call_tool("list_agents")
        assert [agent["name"] for agent in listed.structured_content["agents"]] == ["echo"]
        assert (await client.call_tool("run_agent", {"agent": "other"})).is_error
        assert (await client.call_tool("get_run", {"run_id": run_id})).is_error


def test_a_client_over_http_cannot_name_its_requests_as_the_bridge_does(stranger, key):
    meta = envelope() | {"watchbill/request": "same"}
    call = PING | {
        "method": "tools/call",
        "params": {"name": "run_agent", "arguments": {"agent": "echo"}, "_meta": meta},
    }
    headers = key | {"Mcp-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": "run_agent"}
    replies = [stranger.post("/mcp", json=call, headers=headers).json() for _ in range(2)]
    assert len({reply["result"]["structuredContent"]["run_id"] for reply in replies}) == 2


async def test_a_caller_that_waits_through_a_stop_still_learns_its_run(watchbill):
    gate = watchbill.folder / "gate"
    watchbill.configure(ECHO + HELD, server="slots = 1").start().call("runs.start", name="held", context=str(gate))
    async with watchbill.http() as client:
        await client.list_tools()
        waiting = asyncio.create_task(client.call_tool("run_agent", {"agent": "echo", "wait_seconds": 50}))
        await eventually(lambda: len(watchbill.call("runs.page")["runs"]) == 2)
        watchbill.call("daemon.stop")
        until(lambda: watchbill.pid is None)
        gate.touch()
        run = (await waiting).structured_content
    assert (run["run_id"], run["status"]) == ("r2", "queued")


def test_an_unknown_path_is_not_found_and_a_webhook_needs_its_token(stranger):
    assert [stranger.get("/no/such/page").status_code for _ in range(2)] == [404, 404]
    assert stranger.post("/hooks/unknown", json={}).status_code == 404


def test_no_request_is_logged(served, stranger):
    stranger.post("/hooks/a-private-token")
    stranger.get("/sign-in/a-private-token")
    assert "a-private-token" not in served.log + (served.folder / "serve.out").read_text()

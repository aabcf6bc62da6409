import asyncio
import json
import logging
import os
import socket
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil
import pytest
import uvloop
from starlette.responses import Response

from scheduler.config.environment import Environment
from scheduler.config.settings import Connector
from scheduler.config.values import Effect
from scheduler.errors import Lost, NotReady, Offline, Unreachable
from scheduler.processes import Processes
from scheduler.tools.connectors import Connectors
from scheduler.tools.tool import MAX_RESULT_BYTES, Result
from scheduler.tools.wire import MAX_MESSAGE_BYTES, Timeouts
from tests.support import sdk_connector

SUPPORT = Path(__file__).parent / "support"
GIT_SERVER = Path(__file__).parents[1] / ".peers/git/bin/mcp-server-git"


class Bench:
    """One connector, named `c`, used as a run would use it."""

    def __init__(self, connectors, folder, definition):
        self.connectors, self.folder = connectors, folder
        self.define(**definition)

    def define(self, variables="", **definition):
        (self.folder / ".env").write_text(variables)
        self.environment = Environment.read(self.folder / "config.toml")
        local = {"cwd": str(self.folder)} if "command" in definition else {}
        self.connector = Connector(**local, **definition)

    async def tools(self):
        return await self.connectors.tools("c", self.connector, self.environment)

    async def call(self, name="add", **arguments):
        tool = next(tool for tool in await self.tools() if tool.name == f"c.{name}")
        return await self.connectors.call("c", self.connector, self.environment, tool, arguments)

    async def identity(self):
        return json.loads((await self.call(do="identify")).text)

    def noted(self, line):
        return (self.folder / "journal").read_text().splitlines().count(line)


@asynccontextmanager
async def bench(folder, timeouts=None, **definition):
    async with Processes.open(None) as processes, Connectors.open(processes, folder, timeouts) as connectors:
        yield Bench(connectors, folder, definition)


def plain(*habits):
    return {"command": sys.executable, "args": ["-IS", str(SUPPORT / "plain_connector.py"), *habits]}


def shell(script):
    return {"command": "sh", "args": ["-c", script]}


@pytest.fixture
async def local(tmp_path):
    async with bench(tmp_path, **plain()) as local:
        yield local


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


def alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


async def held_call(local):
    await local.tools()
    before = local.noted("tools/call")
    call = asyncio.create_task(local.call(do="hold"))
    await until(lambda: local.noted("tools/call") > before)
    return call


async def test_every_page_of_tools_is_listed_and_a_tool_is_destructive_unless_it_says_otherwise(local):
    assert {tool.name: tool.effect for tool in await local.tools()} == {
        "c.look": Effect.READ,
        "c.add": Effect.WRITE,
        "c.wipe": Effect.DESTRUCTIVE,
        "c.bare.tool": Effect.DESTRUCTIVE,
    }


async def test_the_owners_effects_override_the_servers(local):
    local.define(**plain(), effects={"look": "destructive", "wipe": "read"})
    assert [tool.effect for tool in await local.tools()][:3] == [Effect.DESTRUCTIVE, Effect.WRITE, Effect.READ]


async def test_an_effect_for_an_unknown_tool_is_refused(local):
    local.define(**plain(), effects={"wipes": "read"})
    with pytest.raises(NotReady, match=r"no tool 'wipes'\. Did you mean 'wipe'\?.*connectors\.c\.effects"):
        await local.tools()


async def test_callers_share_one_start_and_a_warm_connector_is_not_asked_again(local):
    impatient = asyncio.create_task(local.tools())
    await asyncio.sleep(0)
    impatient.cancel()
    first, *others = await asyncio.gather(*(local.tools() for _ in range(10)))
    assert all(tools is first for tools in (*others, await local.tools()))
    assert (local.noted("start"), local.noted("tools/list")) == (1, 2)


async def test_an_announced_change_of_tools_is_picked_up(local):
    await local.call(hints={"new": {"readOnlyHint": True}})
    assert "c.new" in [tool.name for tool in await local.tools()]


async def test_an_old_listing_is_checked_again_and_kept_if_unchanged(tmp_path):
    async with bench(tmp_path, Timeouts(listing=0), **plain()) as local:
        assert await local.tools() is await local.tools()
        assert local.noted("tools/list") > 2


async def test_a_tool_that_became_riskier_since_the_gate_saw_it_is_not_called(local):
    look = (await local.tools())[0]
    await local.call(hints={"look": None})
    with pytest.raises(NotReady, match="changed from read to destructive"):
        await local.connectors.call("c", local.connector, local.environment, look, {"do": "identify"})
    assert local.noted("tools/call") == 1


async def test_a_connector_gets_its_variables_and_none_of_the_daemons(tmp_path, monkeypatch):
    monkeypatch.setenv("DAEMON_KEY", "secret")
    async with bench(tmp_path, **plain(), env={"TOKEN": "${OWN}"}, variables="OWN=one\nOTHER=two") as local:
        seen = (await local.identity())["env"]
    assert seen["TOKEN"] == "one"
    assert not seen.keys() & {"DAEMON_KEY", "OWN", "OTHER"}


async def test_an_unset_variable_is_named_with_its_connector(local):
    local.define(**plain(), env={"TOKEN": "${NEVER_SET}"})
    with pytest.raises(NotReady, match=r"Connector 'c'.*NEVER_SET"):
        await local.tools()


async def test_a_changed_variable_restarts_the_connector_without_cutting_a_call_in_flight(local):
    local.define(**plain(), env={"TOKEN": "${OWN}"}, variables="OWN=one")
    old = await local.identity()
    call = await held_call(local)
    local.define(**plain(), env={"TOKEN": "${OWN}"}, variables="OWN=two")
    assert (await local.identity())["env"]["TOKEN"] == "two"
    assert alive(old["pid"])
    assert not call.done()
    call.cancel()
    await until(lambda: not alive(old["pid"]))


async def test_a_redefined_connector_starts_only_once_its_idle_predecessor_has_gone(local):
    old = await local.identity()
    local.define(**plain("banner"))
    await local.tools()
    assert not alive(old["pid"])


async def test_a_connector_that_died_while_idle_is_started_again(local):
    pid = (await local.identity())["pid"]
    psutil.Process(pid).kill()
    await until(lambda: not psutil.pid_exists(pid))
    assert (await local.identity())["pid"] != pid


async def test_a_death_during_a_call_loses_the_call_and_never_repeats_it(local):
    with pytest.raises(Lost, match=r"(?s)c\.add.*status 1.*out of memory"):
        await local.call(do="die")
    await local.tools()
    assert (local.noted("start"), local.noted("tools/call")) == (2, 1)


async def test_a_call_that_a_stopping_server_abandons_is_lost_rather_than_failed(local):
    with pytest.raises(Lost):
        await local.call(do="abandon")


async def test_an_idle_connector_closes_with_its_children(tmp_path):
    async with bench(tmp_path, Timeouts(idle=0.01), **plain()) as local:
        child = int((await local.call(do="spawn")).text)
        await until(lambda: not alive(child))
        assert await local.tools()


async def test_no_connector_outlives_the_pool(tmp_path):
    async with Processes.open(None) as processes:
        async with Connectors.open(processes, tmp_path) as connectors:
            pid = (await Bench(connectors, tmp_path, plain()).identity())["pid"]
        assert not alive(pid)


async def test_an_unanswered_call_is_lost_and_the_stuck_connector_is_replaced(tmp_path):
    async with bench(tmp_path, Timeouts(call=0.05), **plain()) as local:
        with pytest.raises(Lost, match=r"within 0\.05 seconds"):
            await local.call(do="hold")
        await local.tools()
        assert (local.noted("start"), local.noted("tools/call")) == (2, 1)


async def test_cancelling_a_call_tells_the_connector_and_spares_other_calls(local):
    cancelled, spared = await held_call(local), await held_call(local)
    cancelled.cancel()
    await until(lambda: local.noted("notifications/cancelled"))
    await local.call(do="release")
    assert cancelled.cancelled()
    assert await spared == Result("released")


@pytest.mark.parametrize("habit", ["banner", "strict"])
async def test_a_connector_with_a_common_bad_habit_still_works(local, habit):
    local.define(**plain(habit))
    assert await local.call(size=2) == Result("xx")


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({"command": "no-such-program"}, "'no-such-program' was not found"),
        (shell("seq 100000 >&2; echo 'no token given' >&2; exit 7"), r"status 7.*100000\nno token given$"),
        (shell("echo 'Usage: tool [OPTIONS]'"), r"not MCP: 'Usage: tool \[OPTIONS\]'"),
        (shell("yes 'this is not a message'"), "not MCP.*this is not a message"),
        (shell("cat /dev/zero"), "not MCP"),
        (plain("endless"), "without end"),
    ],
    ids=["missing", "dies", "usage", "flood", "no newline", "endless paging"],
)
async def test_a_connector_that_cannot_start_is_not_ready_and_says_why(local, definition, message):
    local.define(**definition)
    with pytest.raises(NotReady, match=f"(?s)Connector 'c'.*{message}") as raised:
        await local.tools()
    assert len(str(raised.value)) < 3000


async def test_a_start_that_hangs_is_given_up_and_ended(tmp_path):
    async with bench(tmp_path, Timeouts(start=0.3), **shell("exec sleep 60")) as local:
        before = psutil.Process().children()
        with pytest.raises(Unreachable, match=r"'c' did not start within 0\.3 seconds"):
            await local.tools()
        await until(lambda: set(psutil.Process().children()) <= set(before))


def words(*texts):
    return [{"type": "text", "text": text} for text in texts]


@pytest.mark.parametrize(
    ("result", "text"),
    [
        ({"content": words("a", "b")}, "a\nb"),
        ({"content": words("cut \ud83d")}, "cut \ud83d"),
        ({"content": [], "structuredContent": {"né": 1}}, '{"né": 1}'),
        ({"content": words('{ "n": 1 }'), "structuredContent": {"n": 1}}, '{ "n": 1 }'),
        ({"content": words("1", "2"), "structuredContent": {"result": [1, 2]}}, "1\n2"),
        ({"content": words("Found one."), "structuredContent": {"id": 7}}, 'Found one.\n{"id": 7}'),
        (
            {"content": [{"type": "image", "mimeType": "image/png", "data": "AAAA"}]},
            "[image: image/png, 3 bytes, not shown]",
        ),
        (
            {"content": [{"type": "resource", "resource": {"uri": "file:///a", "text": "b"}}]},
            "[resource: file:///a]\nb",
        ),
    ],
)
async def test_a_result_becomes_text_that_says_everything_once(local, result, text):
    assert await local.call(result=result) == Result(text)


async def test_a_connectors_own_errors_are_failed_results(local):
    assert await local.call(result={"content": words("no"), "isError": True}) == Result("no", failed=True)
    assert await local.call(do="refuse") == Result("no such branch (error -32000)", failed=True)
    assert local.noted("start") == 1


@pytest.mark.parametrize("arguments", [{"do": "garble"}, {"result": {"content": 7}}])
async def test_an_unreadable_answer_loses_the_call_without_a_wait(local, arguments):
    with pytest.raises(Lost, match="not valid"):
        await local.call(**arguments)


async def test_a_result_may_reach_the_limit_and_one_past_it_is_refused_without_a_restart(local):
    assert len((await local.call(size=MAX_RESULT_BYTES)).text) == MAX_RESULT_BYTES
    for size, id_last in ((MAX_RESULT_BYTES + 1, False), (MAX_MESSAGE_BYTES, False), (MAX_MESSAGE_BYTES, True)):
        result = await local.call(size=size, id_last=id_last)
        assert result.failed
        assert "limit of 20 MB" in result.text
    assert await local.call(size=1) == Result("x")
    assert local.noted("start") == 1


async def test_standard_error_goes_to_the_log(local, caplog):
    with caplog.at_level(logging.INFO):
        await local.call(say="index is 100% stale")
        await until(lambda: "Connector 'c': index is 100% stale" in caplog.messages)


def test_a_modern_connector_works_over_stdio_on_uvloop_and_announces_changes(tmp_path):
    async def main():
        async with bench(tmp_path, command=sys.executable, args=[str(SUPPORT / "sdk_connector.py")]) as local:
            assert await local.call("record", word="é") == Result("recorded é")
            await grows(local)

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(main())


async def grows(connector):
    await connector.call("grow")
    async with asyncio.timeout(20):
        while "c.grown" not in [tool.name for tool in await connector.tools()]:
            await asyncio.sleep(0.005)


@pytest.mark.skipif(not GIT_SERVER.exists(), reason="run scripts/peers git")
async def test_the_reference_git_server_works(tmp_path):
    subprocess.run(["git", "init", "-q", "-b", "trunk", tmp_path], check=True, env={"PATH": os.environ["PATH"]})
    async with bench(tmp_path, command=str(GIT_SERVER), env={"HOME": str(tmp_path)}) as git:
        assert "trunk" in (await git.call("git_status", repo_path=str(tmp_path))).text
        assert {tool.name: tool.effect for tool in await git.tools()}["c.git_status"] is Effect.READ


class Gateway:
    """Stands before an SDK server. It can hide the modern protocol, and answer or drop the next requests itself."""

    def __init__(self, legacy, json_response):
        self.calls, self.interruptions, self.headers = [], [], {}
        self.legacy = legacy
        self.app = sdk_connector.build(self.calls).streamable_http_app(json_response=json_response)

    async def __call__(self, scope, receive, send):
        app = self.app
        if scope.get("method") == "POST":
            self.headers = {name.decode(): value.decode() for name, value in scope["headers"]}
            if self.legacy and "mcp-method" in self.headers:
                app = Response(status_code=400)
            elif self.interruptions:
                app = self.interruptions.pop()
        await app(scope, receive, send)


@asynccontextmanager
async def remote_bench(folder, *, legacy=False, json_response=False, **definition):
    gateway = Gateway(legacy, json_response)
    async with (
        sdk_connector.served(lambda _: gateway) as origin,
        bench(folder, url=f"{origin}/mcp", **definition) as remote,
    ):
        yield remote, gateway


@pytest.mark.parametrize(("legacy", "json_response"), [(False, False), (True, False), (True, True)])
async def test_a_remote_connector_gets_its_headers_and_may_answer_at_length(tmp_path, legacy, json_response):
    definition = {"headers": {"Authorization": "Bearer ${KEY}"}, "variables": "KEY=sesame"}
    async with remote_bench(tmp_path, legacy=legacy, json_response=json_response, **definition) as (remote, gateway):
        assert len((await remote.call("fill", size=2_000_000)).text) == 2_000_000
        assert gateway.headers["authorization"] == "Bearer sesame"
        assert ("mcp-session-id" in gateway.headers) == legacy


async def test_a_remote_connector_announces_changes(tmp_path):
    async with remote_bench(tmp_path) as (remote, _):
        await grows(remote)


def answer_that(kind, *, endless):
    async def app(scope, receive, send):
        await receive()
        gone = asyncio.create_task(receive())
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", kind)]})
        await send({"type": "http.response.body", "body": b"data: ", "more_body": endless})
        while endless and not gone.done():
            await send({"type": "http.response.body", "body": b"x" * 1_000_000, "more_body": True})
            await asyncio.sleep(0)
        await gone

    return app


async def test_each_way_that_a_remote_call_can_fail_says_whether_it_may_have_acted(tmp_path):
    async with remote_bench(tmp_path, headers={"Authorization": "Bearer old"}) as (remote, gateway):
        for interruption, error, message in [
            (Response(status_code=401), NotReady, r"HTTP 401.*credentials in connectors\.c"),
            (Response(status_code=429, headers={"Retry-After": "7"}), Unreachable, "busy"),
            (Response(status_code=502), Lost, "HTTP 502"),
            (Response("<html>", media_type="text/html"), Lost, "text/html"),
            (answer_that(b"text/event-stream", endless=False), Lost, "broke off"),
        ]:
            await remote.tools()
            gateway.interruptions.append(interruption)
            with pytest.raises(error, match=message) as raised:
                await remote.call("record", word="once")
            assert getattr(raised.value, "retry_after", 7) == 7
        assert gateway.calls == []


@pytest.mark.parametrize("kind", [b"application/json", b"text/event-stream"])
async def test_an_endless_remote_answer_is_refused(tmp_path, kind):
    async with remote_bench(tmp_path) as (remote, gateway):
        await remote.tools()
        gateway.interruptions.append(answer_that(kind, endless=True))
        assert "limit of 20 MB" in (await remote.call("fill", size=1)).text


async def test_a_call_turned_away_for_a_forgotten_session_is_made_once_in_a_new_one(tmp_path):
    async with remote_bench(tmp_path, legacy=True) as (remote, gateway):
        await remote.tools()
        gateway.interruptions.append(Response(status_code=404))
        assert await remote.call("record", word="once") == Result("recorded once")
        assert gateway.calls == ["once"]


@pytest.mark.parametrize("legacy", [False, True])
async def test_a_remote_call_can_be_cancelled_and_the_connector_carries_on(tmp_path, legacy):
    async with remote_bench(tmp_path, legacy=legacy) as (remote, gateway):
        call = asyncio.create_task(remote.call("record", word="hang"))
        await until(lambda: gateway.calls)
        call.cancel()
        await remote.call("record", word="next")
        assert call.cancelled()
        assert gateway.calls == ["hang", "next"]


async def test_a_warm_server_that_has_gone_away_is_unreachable_and_the_call_is_not_lost(tmp_path):
    gateway = Gateway(legacy=True, json_response=True)
    async with bench(tmp_path, **plain()) as remote:
        async with sdk_connector.served(lambda _: gateway) as origin:
            remote.define(url=f"{origin}/mcp")
            await remote.tools()
        with pytest.raises(Unreachable, match=r"cannot be reached at 127\.0\.0\.1"):
            await remote.call("record", word="never")


async def test_a_closed_port_is_unreachable_and_the_key_in_its_url_is_not_quoted(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    async with bench(tmp_path, url=f"http://127.0.0.1:{port}/sesame") as remote:
        with pytest.raises(Offline, match=f"'c' cannot be reached at 127.0.0.1:{port}") as raised:
            await remote.tools()
    assert "sesame" not in str(raised.value)


async def test_a_wrong_path_or_header_is_not_ready(tmp_path):
    async with remote_bench(tmp_path) as (remote, _):
        url = remote.connector.url
        remote.define(url=f"{url}/wrong")
        with pytest.raises(NotReady, match=r"HTTP 404.*connectors\.c\.url"):
            await remote.tools()
        remote.define(url=url, headers={"X-Key": "${KEY}"}, variables='KEY="ses\\name"')
        with pytest.raises(NotReady, match=r"^connectors\.c\.headers\.X-Key must be one line of ASCII text\.$"):
            await remote.tools()

import asyncio
import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import uvloop

from scheduler.config.values import Effect
from scheduler.errors import Lost, NotReady, Unreachable
from scheduler.processes import Processes
from scheduler.tools.connectors import Connectors
from scheduler.tools.tool import MAX_RESULT_BYTES, Result
from scheduler.tools.wire import MAX_MESSAGE_BYTES, Timeouts
from tests.support import sdk_connector
from tests.support.connector_bench import Bench, bench, grows
from tests.support.connector_server import LONG_NAME, TOOLS
from tests.support.waiting import alive, eventually

GIT_SERVER = Path(__file__).parents[1] / ".peers/git/bin/mcp-server-git"


def shell(script):
    return {"command": "sh", "args": ["-c", script]}


@pytest.fixture
def plain(connector):
    """The definition of the test connector, with these habits."""
    return lambda *habits: {"command": connector.command[0], "args": [*connector.command[1:], "oldest", *habits]}


@pytest.fixture
async def local(tmp_path, plain):
    async with bench(tmp_path, **plain()) as local:
        yield local


async def held_call(local, connector):
    before = len(connector.calls)
    call = asyncio.create_task(local.call(before="held"))
    await eventually(lambda: len(connector.calls) > before)
    return call


async def variables(local):
    return json.loads((await local.call("env")).text)


async def pid_of(local, connector):
    await local.call()
    return connector.pids[-1]


async def effects(local, *names):
    listed = {tool.name: tool.effect for tool in await local.tools()}
    return [listed[f"c.{name}"] for name in names]


async def test_every_page_of_tools_is_listed_and_a_tool_is_destructive_unless_it_says_otherwise(local):
    assert [tool.name for tool in await local.tools()] == [f"c.{name}" for name in TOOLS]
    assert await effects(local, "big", LONG_NAME, "write") == [Effect.READ, Effect.READ, Effect.WRITE]
    assert await effects(local, "destroy", "wipe", "unannotated") == [Effect.DESTRUCTIVE] * 3


async def test_the_owners_effects_override_the_servers(local, plain):
    local.define(**plain(), effects={"read": "destructive", "wipe": "read"})
    assert await effects(local, "read", "write", "wipe") == [Effect.DESTRUCTIVE, Effect.WRITE, Effect.READ]


async def test_an_effect_for_an_unknown_tool_is_refused(local, plain):
    local.define(**plain(), effects={"wipes": "read"})
    with pytest.raises(NotReady, match=r"no tool 'wipes'\. Did you mean 'wipe'\?.*connectors\.c\.effects"):
        await local.tools()


async def test_callers_share_one_start_and_a_warm_connector_is_not_asked_again(local, connector):
    impatient = asyncio.create_task(local.tools())
    await asyncio.sleep(0)
    impatient.cancel()
    first, *others = await asyncio.gather(*(local.tools() for _ in range(10)))
    assert all(tools is first for tools in (*others, await local.tools()))
    assert (len(connector.pids), connector.methods.count("tools/list")) == (1, 2)


async def test_an_announced_change_of_tools_is_picked_up(local):
    await local.call(hints={"new": {"readOnlyHint": True}})
    assert "c.new" in [tool.name for tool in await local.tools()]


async def test_an_old_listing_is_checked_again_and_kept_if_unchanged(tmp_path, plain, connector):
    async with bench(tmp_path, Timeouts(listing=0), **plain()) as local:
        assert await local.tools() is await local.tools()
        assert connector.methods.count("tools/list") > 2


async def test_a_tool_that_became_riskier_since_the_gate_saw_it_is_not_called(local, connector):
    read = (await local.tools())[0]
    await local.call(hints={"read": None})
    with pytest.raises(NotReady, match="changed from read to destructive"):
        await local.connectors.call("c", local.connector, local.environment, read, {})
    assert len(connector.calls) == 1


async def test_a_connector_gets_its_variables_and_none_of_the_daemons(tmp_path, monkeypatch, plain):
    monkeypatch.setenv("DAEMON_KEY", "secret")
    async with bench(tmp_path, **plain(), env={"TOKEN": "${OWN}"}, variables="OWN=one\nOTHER=two") as local:
        seen = await variables(local)
    assert seen["TOKEN"] == "one"
    assert not seen.keys() & {"DAEMON_KEY", "OWN", "OTHER"}


async def test_an_unset_variable_is_named_with_its_connector(local, plain):
    local.define(**plain(), env={"TOKEN": "${NEVER_SET}"})
    with pytest.raises(NotReady, match=r"Connector 'c'.*NEVER_SET"):
        await local.tools()


async def test_a_changed_variable_restarts_the_connector_without_cutting_a_call_in_flight(local, plain, connector):
    local.define(**plain(), env={"TOKEN": "${OWN}"}, variables="OWN=one")
    old = await pid_of(local, connector)
    call = await held_call(local, connector)
    local.define(**plain(), env={"TOKEN": "${OWN}"}, variables="OWN=two")
    assert (await variables(local))["TOKEN"] == "two"
    assert alive(old)
    assert not call.done()
    call.cancel()
    await eventually(lambda: not alive(old))


async def test_a_redefined_connector_starts_only_once_its_idle_predecessor_has_gone(local, plain, connector):
    old = await pid_of(local, connector)
    local.define(**plain("banner"))
    await local.tools()
    assert not alive(old)


async def test_a_connector_that_died_while_idle_is_started_again(local, connector):
    pid = await pid_of(local, connector)
    psutil.Process(pid).kill()
    await eventually(lambda: not psutil.pid_exists(pid))
    assert await pid_of(local, connector) != pid


async def test_a_death_during_a_call_loses_the_call_and_never_repeats_it(local, connector):
    with pytest.raises(Lost, match=r"(?s)c\.die.*status 3.*out of memory"):
        await local.call("die")
    await local.tools()
    assert (len(connector.pids), len(connector.calls)) == (2, 1)


async def test_a_call_that_a_stopping_server_abandons_is_lost_rather_than_failed(local):
    with pytest.raises(Lost):
        await local.call(answer={"error": {"code": -32000, "message": "Connection closed"}})


async def test_an_idle_connector_closes_with_its_children(tmp_path, plain):
    async with bench(tmp_path, Timeouts(idle=0.01), **plain()) as local:
        _, *children = json.loads((await local.call("spawn")).text)
        await eventually(lambda: not any(map(alive, children)))
        assert await local.tools()


async def test_no_connector_outlives_the_pool(tmp_path, plain, connector):
    async with Processes.open(None) as processes:
        async with Connectors.open(processes, tmp_path) as connectors:
            pid = await pid_of(Bench(connectors, tmp_path, plain()), connector)
        assert not alive(pid)


async def test_an_unanswered_call_is_lost_and_the_stuck_connector_is_replaced(tmp_path, plain, connector):
    async with bench(tmp_path, Timeouts(call=0.05), **plain()) as local:
        with pytest.raises(Lost, match=r"within 0\.05 seconds"):
            await local.call(before="held")
        await local.tools()
        assert (len(connector.pids), len(connector.calls)) == (2, 1)


async def test_cancelling_a_call_tells_the_connector_and_spares_other_calls(local, connector):
    cancelled, spared = await held_call(local, connector), await held_call(local, connector)
    cancelled.cancel()
    await eventually(lambda: "notifications/cancelled" in connector.methods)
    connector.release("held")
    assert await spared == Result("Written.")
    assert cancelled.cancelled()


@pytest.mark.parametrize("habit", ["banner", "strict"])
async def test_a_connector_with_a_common_bad_habit_still_works(local, habit, plain):
    local.define(**plain(habit))
    assert await local.call("big", size=2) == Result("xx")


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({"command": "no-such-program"}, "'no-such-program' was not found"),
        (shell("seq 100000 >&2; echo 'no token given' >&2; exit 7"), r"status 7.*100000\nno token given$"),
        (shell("echo 'Usage: tool [OPTIONS]'"), r"not MCP: 'Usage: tool \[OPTIONS\]'"),
        (shell("yes 'this is not a message'"), "not MCP.*this is not a message"),
        (shell("cat /dev/zero"), "not MCP"),
    ],
    ids=["missing", "dies", "usage", "flood", "no newline"],
)
async def test_a_connector_that_cannot_start_is_not_ready_and_says_why(local, definition, message):
    local.define(**definition)
    with pytest.raises(NotReady, match=f"(?s)Connector 'c'.*{message}") as raised:
        await local.tools()
    assert len(str(raised.value)) < 3000


async def test_a_connector_that_pages_without_end_is_not_ready(local, plain):
    local.define(**plain("endless"))
    with pytest.raises(NotReady, match="Connector 'c' lists tools without end"):
        await local.tools()


async def test_a_start_that_hangs_is_given_up_and_ended(tmp_path):
    async with bench(tmp_path, Timeouts(start=0.3), **shell("exec sleep 60")) as local:
        before = psutil.Process().children()
        with pytest.raises(Unreachable, match=r"'c' did not start within 0\.3 seconds"):
            await local.tools()
        await eventually(lambda: set(psutil.Process().children()) <= set(before))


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
    assert await local.call(answer={"result": result}) == Result(text)


async def test_a_connectors_own_errors_are_failed_results(local, connector):
    assert await local.call(answer={"result": {"content": words("no"), "isError": True}}) == Result("no", failed=True)
    assert await local.call(answer={"error": {"code": -32000, "message": "no such branch"}}) == Result(
        "no such branch (error -32000)", failed=True
    )
    assert len(connector.pids) == 1


@pytest.mark.parametrize("arguments", [{"garble": True}, {"answer": {"result": {"content": 7}}}])
async def test_an_unreadable_answer_loses_the_call_without_a_wait(local, arguments):
    with pytest.raises(Lost, match="not valid"):
        await local.call(**arguments)


async def test_a_result_may_reach_the_limit_and_one_past_it_is_refused_without_a_restart(local, connector):
    assert len((await local.call("big", size=MAX_RESULT_BYTES)).text) == MAX_RESULT_BYTES
    for size, id_last in ((MAX_RESULT_BYTES + 1, False), (MAX_MESSAGE_BYTES, False), (MAX_MESSAGE_BYTES, True)):
        result = await local.call("big", size=size, id_last=id_last)
        assert result.failed
        assert "limit of 20 MB" in result.text
    assert await local.call("big", size=1) == Result("x")
    assert len(connector.pids) == 1


async def test_standard_error_goes_to_the_log(local, caplog):
    with caplog.at_level(logging.INFO):
        await local.call(log="index is 100% stale")
        await eventually(lambda: "Connector 'c': index is 100% stale" in caplog.messages)


def test_a_modern_connector_works_over_stdio_on_uvloop_and_announces_changes(tmp_path):
    async def main():
        async with bench(tmp_path, command=sys.executable, args=[sdk_connector.__file__]) as local:
            assert await local.call("record", word="é") == Result("recorded é")
            await grows(local)

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(main())


@pytest.mark.skipif(not GIT_SERVER.exists(), reason="run scripts/peers git")
async def test_the_reference_git_server_works(tmp_path):
    subprocess.run(["git", "init", "-q", "-b", "trunk", tmp_path], check=True, env={"PATH": os.environ["PATH"]})
    async with bench(tmp_path, command=str(GIT_SERVER), env={"HOME": str(tmp_path)}) as git:
        assert "trunk" in (await git.call("git_status", repo_path=str(tmp_path))).text
        assert {tool.name: tool.effect for tool in await git.tools()}["c.git_status"] is Effect.READ

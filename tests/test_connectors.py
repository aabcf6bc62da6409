import asyncio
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
from tests.support.connector_bench import SUPPORT, Bench, alive, bench, grows, plain, until

GIT_SERVER = Path(__file__).parents[1] / ".peers/git/bin/mcp-server-git"


def shell(script):
    return {"command": "sh", "args": ["-c", script]}


@pytest.fixture
async def local(tmp_path):
    async with bench(tmp_path, **plain()) as local:
        yield local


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


@pytest.mark.skipif(not GIT_SERVER.exists(), reason="run scripts/peers git")
async def test_the_reference_git_server_works(tmp_path):
    subprocess.run(["git", "init", "-q", "-b", "trunk", tmp_path], check=True, env={"PATH": os.environ["PATH"]})
    async with bench(tmp_path, command=str(GIT_SERVER), env={"HOME": str(tmp_path)}) as git:
        assert "trunk" in (await git.call("git_status", repo_path=str(tmp_path))).text
        assert {tool.name: tool.effect for tool in await git.tools()}["c.git_status"] is Effect.READ

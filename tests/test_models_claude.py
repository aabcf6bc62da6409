"""The real `claude` program as the model, pointed at a provider on loopback."""

import asyncio
import os
import shlex
from contextlib import AsyncExitStack
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from scheduler.agent.models import Models
from scheduler.config.environment import Environment
from scheduler.config.settings import Model
from scheduler.errors import NotReady, Unreachable
from scheduler.processes import Processes
from tests.support import waiting
from tests.support.model import call, hold, together
from tests.support.model_replies import TRICKLE, Raw, Reply

PREFIX = "mcp__pydantic_ai__"  # how the program names our tools to the model
SDK = find_spec("claude_agent_sdk")
pytestmark = pytest.mark.skipif(SDK is None, reason="the claude-agent extra is not installed")


def install(folder, script):
    program = folder / "bin" / "claude"
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o700)
    (folder / "home").mkdir(exist_ok=True)
    return {"PATH": f"{program.parent}:{os.defpath}", "HOME": str(folder / "home")}


def install_real(folder, url):
    """pydantic-ai blanks the address and key in the program's environment, so a wrapper has to set them."""
    bundled = Path(SDK.origin).with_name("_bundled") / "claude"
    return install(
        folder,
        f"export ANTHROPIC_BASE_URL={url} ANTHROPIC_API_KEY=test-key\n"
        "export DISABLE_TELEMETRY=1 DISABLE_AUTOUPDATER=1 CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1\n"
        f"echo $$ >> {shlex.quote(str(folder / 'pids'))}\n"
        f'exec {shlex.quote(str(bundled))} "$@"',
    )


def alive(folder):
    return [pid for pid in map(int, (folder / "pids").read_text().split()) if waiting.alive(pid)]


@pytest.fixture
async def connect(tmp_path):
    async def connect(variables):
        os.environ.update(variables)
        processes = await stack.enter_async_context(Processes.open(None))
        models = await stack.enter_async_context(Models.open(processes, tmp_path))
        model = Model(provider="claude-agent", name="claude-sonnet-5-6")
        return await models.connect(model, Environment.read(tmp_path / "config.toml"))

    async with AsyncExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, clear=True))
        yield connect


@pytest.fixture
async def conversation(connect, provider, tmp_path):
    link = await connect(install_real(tmp_path, provider.url))
    return link.converse("Be brief.", [SimpleNamespace(name="look", description="Look.", schema={"type": "object"})])


def calling(tool, call_id="toolu_1", arguments="{}"):
    return Reply("Looking.", [(call_id, PREFIX + tool, arguments)])


def test_a_run_passes_the_gate_and_resumes_after_a_crash_that_leaves_no_orphan(watchbill, model, connector):
    name = "claude-sonnet-5-6"
    ending = hold(call(f"{PREFIX}finish", raw='{"outcome": "done", "output": "Filed."}'))
    model.script(name, together(call(f"{PREFIX}crm__write", text="once"), call(f"{PREFIX}crm__destroy")), ending)
    watchbill.environment |= install_real(watchbill.folder, model.url)
    watchbill.configure(
        f"""{connector.toml()}
        [automations.file]
        model = "claude-agent:{name}"
        prompt = "File it."
        tools = ["crm.write", "crm.destroy"]
        """
    ).start()
    run_id = watchbill.call("runs.start", name="file")
    model.wait(name, 2)
    assert alive(watchbill.folder)

    watchbill.kill()
    waiting.until(lambda: not alive(watchbill.folder))
    ending.release()
    run = watchbill.start().wait(run_id)

    assert (run["status"], run["output"], run["usage"]["usd"]) == ("succeeded", "Filed.", None)
    decisions = [(step["tool"], step["decision"]) for step in run["steps"] if step.get("decision")]
    assert decisions == [("crm.write", "applied"), ("crm.destroy", "blocked")]
    assert connector.writes == ["once"]
    assert [request.turn for request in model.requests(name)] == [0, 1, 1]
    assert not alive(watchbill.folder)


async def test_one_process_serves_a_conversation_and_makes_no_call_of_its_own(provider, conversation, tmp_path):
    (tmp_path / "private.txt").write_text("not for the model")
    provider.will(calling("look"), calling("look", "toolu_2"), calling("look", "toolu_3"), Reply("Nobody asked."))
    async with conversation:
        conversation.say(f"Read @{tmp_path / 'private.txt'}")
        turn = await conversation.ask(1000, 60)
        assert (turn.calls[0].name, turn.input_tokens, turn.usd) == ("look", 100, None)
        [process] = alive(tmp_path)
        conversation.answer("toolu_1", "look", "Found it.")
        await conversation.ask(1000, 60)
        assert alive(tmp_path) == [process]
        conversation.answer("toolu_2", "look", "Nothing.")
        conversation.say("One step is left.")
        await conversation.ask(1000, 60)

    assert not alive(tmp_path)
    first, second, third = provider.requests()
    assert second.body["system"] == first.body["system"]
    assert "Found it." in second.raw
    assert all(text in third.raw for text in ("Found it.", "Nothing.", "One step is left."))
    assert "not for the model" not in second.raw
    assert [tool["name"] for tool in second.body["tools"]] == [f"{PREFIX}look"]


async def test_cancelling_a_request_ends_the_program(provider, conversation, tmp_path):
    provider.will(TRICKLE)
    conversation.say("Start.")
    asking = asyncio.create_task(conversation.ask(1000, 60))
    await provider.asked()
    assert alive(tmp_path)
    asking.cancel()
    await asyncio.wait([asking])
    assert asking.cancelled()
    assert not alive(tmp_path)


async def test_failures_are_explained_and_not_retried_and_the_conversation_can_go_on(provider, conversation):
    provider.will(Raw(401, {"type": "error", "error": {"type": "authentication_error", "message": "No"}}))
    provider.will(Raw(500, {"type": "error", "error": {"type": "api_error", "message": "Oops"}}), Reply("Hi."))
    async with conversation:
        conversation.say("Start.")
        with pytest.raises(NotReady, match="claude auth login"):
            await conversation.ask(1000, 60)
        with pytest.raises(Unreachable, match="Oops"):
            await conversation.ask(1000, 60)
        assert (await conversation.ask(1000, 60)).text == "Hi."


@pytest.mark.parametrize("script", ["echo '2.1.247 (Claude Code)'", "exit 1"])
async def test_a_program_that_may_expand_file_names_in_a_payload_is_refused(connect, tmp_path, script):
    with pytest.raises(NotReady, match=r"2\.1\.248 or later\. Run `claude update`"):
        await connect(install(tmp_path, script))


async def test_a_missing_program_is_named(connect, tmp_path):
    with pytest.raises(NotReady, match="`claude` on PATH"):
        await connect({"PATH": str(tmp_path)})

"""The official SDKs and Inspector list the agents and run one, over stdio and over HTTP."""

import json
from pathlib import Path

import pytest

from tests.support.instance import PROGRAM, ROOT
from tests.support.peers import peer


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_python_mcp_2(stage, transport, mode):
    async with getattr(stage.watchbill, transport)(mode=mode) as client:
        await client.list_tools()
        listed = await client.call_tool("list_agents", {})
        run = await client.call_tool("run_agent", {"agent": "greet"})
    stage.assert_works(listed.structured_content, run.structured_content, transport)


def test_python_mcp_1(stage, transport):
    client = Path(__file__).with_name("mcp1_client.py")
    printed = stage.run(peer("mcp1", "bin/python"), client, transport, PROGRAM, stage.url).stdout
    stage.assert_works(*json.loads(printed), transport)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_typescript_on_both_transports(stage, version):
    command = ("node", ROOT / "tests/support/client.cjs", version, PROGRAM, stage.url, "greet")
    over_stdio, over_http = json.loads(stage.run(*command, NODE_PATH=peer("typescript", "node_modules")).stdout)
    stage.assert_works(*over_stdio, "stdio")
    stage.assert_works(*over_http, "http")


@pytest.fixture
def inspect(stage, transport):
    if transport == "stdio":
        target = (PROGRAM, "stdio", "-e", f"WATCHBILL_CONFIG={stage.watchbill.config}")
    else:
        target = (stage.url, "--header", f"Authorization: Bearer {stage.key}")
    inspector = peer("assistants", "node_modules/.bin/mcp-inspector")
    return lambda era, *options: stage.run(inspector, "--cli", *target, "--protocol-era", era, *options)


def calling(tool, **arguments):
    return ("--method", "tools/call", "--tool-name", tool, "--tool-args-json", json.dumps(arguments))


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_inspector_finds_no_fault_in_the_schemas_and_runs_an_agent(stage, transport, inspect, era):
    strict = inspect(era, "--method", "tools/list", "--strict")
    assert "run_agent" in {tool["name"] for tool in json.loads(strict.stdout)["tools"]}
    assert strict.stderr == ""  # not even a warning
    answers = (inspect(era, *calling("list_agents")), inspect(era, *calling("run_agent", agent="greet")))
    stage.assert_works(*(json.loads(each.stdout)["structuredContent"] for each in answers), transport)


def test_inspector_polls_a_task_to_its_end(inspect):
    # A plain call would be answered after one second, while the run still runs.
    run = json.loads(inspect("modern", *calling("run_agent", agent="slow", wait_seconds=1)).stdout)["structuredContent"]
    assert (run["status"], run["output"].strip()) == ("succeeded", "woke")

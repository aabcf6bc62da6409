"""Watchbill between other people's programs: the official MCP clients on one side, a real connector on the other."""

import json
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.instance import PROGRAM, ROOT, Watchbill
from tests.support.model import PROVIDERS, call, finish
from tests.support.peers import peer, program
from tests.support.waiting import PATIENCE

SUBJECT = "Teach the kettle to whistle"


@pytest.fixture(scope="module")
def example(shared_watchbill):
    return shared_watchbill.configure((ROOT / "config.example.toml").read_text()).start()


def assert_example_works(listed, run):
    assert {agent["name"] for agent in listed["agents"]} == {"disk-space", "second-opinion"}
    assert (run["status"], run["outcome"]) == ("succeeded", "done")
    assert " free of " in run["output"]


@pytest.mark.parametrize("mode", ["legacy", "auto"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_the_python_client_lists_the_example_and_runs_it(example, transport, mode):
    async with getattr(example, transport)(mode=mode) as client:
        listed = await client.call_tool("list_agents", {})
        run = await client.call_tool("run_agent", {"agent": "disk-space"})
    assert_example_works(listed.structured_content, run.structured_content)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_the_typescript_client_lists_the_example_and_runs_it_on_both_transports(example, version):
    command = [program("node"), ROOT / "tests/support/client.cjs", version, PROGRAM, f"{example.url}/mcp", "disk-space"]
    environment = example.environment | {"NODE_PATH": peer("typescript", "node_modules"), "MCP_KEY": example.key()}
    printed = subprocess.check_output(command, env=environment, cwd=example.home, timeout=PATIENCE)
    over_stdio, over_http = json.loads(printed)
    assert_example_works(*over_stdio)
    assert_example_works(*over_http)


@pytest.fixture(scope="module")
def historian(tmp_path_factory, model):
    """Its folder is a repository with one commit, and it has an automation for each provider."""
    git, server = program("git"), peer("git", "bin/mcp-server-git")
    text = f'[connectors.git]\ncommand = "{server}"\n'
    for name in PROVIDERS:
        text += model.toml(name, provider=name)
        text += f'[automations.{name}]\nprompt = "Read the log."\nmodel = "{name}"\ntools = ["git.git_log"]\n'
    with Watchbill(tmp_path_factory.mktemp("repository")) as watchbill:
        author = ["-c", "user.name=Tests", "-c", "user.email=tests@example.com"]
        for arguments in (["init", "-q"], [*author, "commit", "-q", "--allow-empty", "-m", SUBJECT]):
            subprocess.run([git, *arguments], cwd=watchbill.folder, env=watchbill.environment, check=True)
        yield watchbill.configure(text).start()


@pytest.mark.parametrize(
    ("provider", "api"), list(zip(PROVIDERS, ("messages", "responses", "completions"), strict=True))
)
def test_an_agent_reads_a_real_repository_through_the_real_git_connector(historian, model, provider, api):
    read_log = call("git__git_log", repo_path=str(historian.folder))
    model.script(provider, read_log, lambda request: finish("done", request.results[0]))

    run = historian.run(provider)

    assert (run["status"], run["sources"]) == ("succeeded", {"git.git_log": 1}), run
    assert SUBJECT in run["output"]
    assert [request.api for request in model.requests(provider)] == [api, api]


async def test_a_schedule_fires_after_the_client_that_started_the_daemon_has_quit(watchbill):
    watchbill.configure("")
    async with watchbill.stdio() as client:
        await client.list_tools()
    daemon = watchbill.pid

    at = datetime.now(UTC) + timedelta(seconds=3)
    watchbill.configure(
        f'[automations.later]\ncommand = "echo rang"\nschedule = {{ at = "{at:%Y-%m-%dT%H:%M:%S}", timezone = "UTC" }}'
    )
    [fired] = watchbill.until(lambda: watchbill.call("runs.page")["runs"])

    run = watchbill.wait(fired["run_id"])
    assert (run["trigger"], run["status"], run["output"].strip()) == ("schedule", "succeeded", "rang")
    assert watchbill.pid == daemon

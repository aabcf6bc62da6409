"""Watchbill with other people's clients. Only `scripts/compatibility` runs these files, which are named check_*.py."""

import os
import signal
import subprocess

import pytest

from tests.support.peers import PEERS

AUTOMATIONS = """
[automations.greet]
description = "Repeats what it is given."
command = "echo heard $(cat)"
expose = true

[automations.slow]
description = "Outlasts the wait after which a call becomes a task."
command = "sleep 4; echo woke"
expose = true

[automations.private]
command = "true"
"""
TIME_LIMIT = 45


class Stage:
    """A daemon with a key, and a way to run programs beside it with nothing of the developer's environment."""

    def __init__(self, watchbill, dead_end):
        self.watchbill, self.home = watchbill, watchbill.home
        self.url, self.key = f"{watchbill.url}/mcp", watchbill.key()
        self.environment = watchbill.environment | {
            "PATH": f"{PEERS}/node/bin{os.pathsep}{watchbill.environment['PATH']}",
            "MCP_KEY": self.key,
            # Whatever a program still sends to its vendor ends at the scripted model, which refuses it.
            "HTTP_PROXY": dead_end,
            "HTTPS_PROXY": dead_end,
            "NO_PROXY": "127.0.0.1,localhost",
        }

    def run(self, *command, status=0, **env):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=self.environment | env, cwd=self.home, process_group=0, **pipes) as child:
            try:
                printed = child.communicate(timeout=TIME_LIMIT)
            except BaseException:
                os.killpg(child.pid, signal.SIGKILL)  # some are launchers, whose real program would carry on
                raise
        ended = subprocess.CompletedProcess(command, child.returncode, *printed)
        assert status in (None, ended.returncode), f"{command}:\n{ended.stdout}\n{ended.stderr}"
        return ended

    def assert_works(self, listed, run, transport):
        """`listed` and `run` are what the client was given. The daemon's own record must agree."""
        assert {agent["name"] for agent in listed["agents"]} == {"greet", "slow"}
        assert (run["status"], run["output"].split()[0]) == ("succeeded", "heard")
        recorded = self.watchbill.call("runs.get", run_id=run["run_id"])
        assert recorded["output"] == run["output"]
        assert recorded["started_by"].startswith("key-") == (transport == "http")


@pytest.fixture
def stage(watchbill, model):
    return Stage(watchbill.configure(AUTOMATIONS).start(), model.url)


@pytest.fixture(params=["stdio", "http"])
def transport(request):
    return request.param

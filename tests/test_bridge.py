import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from server import __version__, bridge, launch
from server.local import LINE_LIMIT, Client, DaemonError, config_path, socket_path
from tests.support.instance import PROGRAM
from tests.support.stdio import ECHO, HELD, Stdio, legacy, modern
from tests.support.waiting import PATIENCE, alive, until


@pytest.fixture(scope="module")
def served(shared_watchbill):
    return shared_watchbill.configure(ECHO + HELD).start()


def test_two_assistants_at_once_start_one_daemon_that_outlives_them_and_inherits_no_key(watchbill):
    watchbill.configure(ECHO)
    (watchbill.home / "server.py").write_text("raise SystemExit('This is the user\\'s own server.')")
    with ThreadPoolExecutor() as pool:
        sessions = list(pool.map(lambda _: legacy(watchbill, env={"OPENAI_API_KEY": "from-the-assistant"}), range(2)))
    runs = [session.call("run_agent", agent="echo") for session in sessions]
    daemon = psutil.Process(watchbill.pid)

    assert [run["run_id"] for run in runs] == ["r1", "r2"]
    assert watchbill.log.count("started as process") == 1
    assert set(daemon.environ()) == {"PATH", "HOME", "LANG", "TZ"}
    for session in sessions:
        assert daemon not in psutil.Process(session.process.pid).children(recursive=True)
        session.process.stdin.close()
        assert session.process.wait(PATIENCE) == 0
    assert os.getsid(daemon.pid) != os.getsid(0)
    assert watchbill.call("daemon.status")["on_demand"]


def test_a_call_in_flight_survives_a_crash_and_makes_one_run(watchbill):
    watchbill.configure(ECHO + HELD).start()
    gate = watchbill.folder / "gate"
    sessions = {"legacy": legacy(watchbill), "modern": modern(watchbill)}
    for session in sessions.values():
        session.start("run_agent", agent="held", context=str(gate), wait_seconds=50)
    until(lambda: [run["status"] for run in watchbill.call("runs.page")["runs"]] == ["running"] * 2)

    watchbill.kill()
    gate.touch()
    watchbill.start()  # which would fail if a bridge had started a daemon of its own

    runs = [session.answer()["result"]["structuredContent"] for session in sessions.values()]
    assert [(run["status"], run["output"].strip()) for run in runs] == [("succeeded", "released")] * 2
    assert len(watchbill.call("runs.page")["runs"]) == 2

    watchbill.kill()
    assert sessions["legacy"].call("run_agent", agent="echo")["started_by"] == "by-hand"
    assert watchbill.call("daemon.status")["on_demand"]


def test_a_call_that_waits_through_a_clean_restart_is_answered(watchbill):
    watchbill.configure(HELD, server="slots = 1").start()
    session, gate = legacy(watchbill), watchbill.folder / "gate"
    watchbill.call("runs.start", name="held", context=str(gate))
    session.start("run_agent", agent="held", context=str(gate), wait_seconds=50)
    until(lambda: [run["status"] for run in watchbill.call("runs.page")["runs"]] == ["queued", "running"])

    watchbill.call("daemon.stop")
    until(lambda: watchbill.pid is None)
    gate.touch()
    watchbill.start()

    run = session.answer()["result"]["structuredContent"]
    assert (run["run_id"], run["status"]) == ("r2", "succeeded")


def test_a_client_that_reuses_a_request_id_gets_a_new_run(served):
    session = legacy(served)
    call = {"name": "run_agent", "arguments": {"agent": "echo"}}
    runs = {session.ask("tools/call", call, id=7)["result"]["structuredContent"]["run_id"] for _ in range(2)}
    assert len(runs) == 2


def test_a_run_outlives_a_cancelled_call_and_a_killed_bridge(served, tmp_path):
    session, gate = legacy(served), tmp_path / "gate"
    id = session.start("run_agent", agent="held", context=str(gate))
    until(gate.with_suffix(".starts").exists)
    session.write(
        json.dumps({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}).encode()
    )
    run_id = session.call("list_runs", agent="held")["runs"][0]["run_id"]
    session.process.kill()
    gate.touch()
    assert served.wait(run_id)["status"] == "succeeded"


@pytest.mark.parametrize(
    ("line", "id", "code"),
    [
        (b"not json", None, -32700),
        (b'{"id": "\xff"}', None, -32700),
        (b"[" * 100_000, None, -32700),
        (b"[]", None, -32600),
        (b'{"jsonrpc": "2.0", "id": {}, "method": "ping"}', None, -32600),
        (b'{"jsonrpc": "1.0", "id": "a", "method": "ping"}', "a", -32600),
        (b'{"jsonrpc": "2.0", "id": "a", "method": "tools/call", "params": []}', "a", -32600),
        (b'{"jsonrpc": "2.0", "id": "a", "method": "no/such"}', "a", -32601),
        (b'{"jsonrpc": "2.0", "id": "a", "method": "ping", "params": {"a": "%s"}}' % (b"a" * LINE_LIMIT), "a", -32600),
    ],
    ids=["text", "bytes", "deep", "batch", "id", "version", "params", "method", "huge"],
)
def test_a_bad_line_is_answered_and_the_session_goes_on(served, line, id, code):
    session = legacy(served)
    session.write(line)
    answer = session.answer()
    assert (answer["id"], answer["error"]["code"]) == (id, code)
    assert session.ask("ping")["result"] == {}


def test_half_a_surrogate_pair_does_not_lose_the_call(served):
    assert legacy(served).call("run_agent", agent="echo", context="cut \ud83d")["output"] == "cut ?"


def test_the_longest_context_gets_through_however_it_is_escaped(served):
    session = legacy(served)
    assert session.call("run_agent", agent="echo", context="😀" * 500_000)["status"] == "succeeded"
    assert "500,000" in session.mistake("run_agent", agent="echo", context="a" * 500_001)


def test_requests_that_are_piped_in_are_answered(served):
    piped = '\ufeff{"jsonrpc": "2.0", "id": 1, "method": "ping"}'  # as PowerShell sends it, and with no line end
    assert json.loads(served.cli("stdio", stdin=piped).stdout) == {"jsonrpc": "2.0", "id": 1, "result": {}}


@pytest.mark.parametrize("form", [("stdio", "--config", "{}"), ("--config", "{}", "stdio"), ("stdio", "--config={}")])
def test_the_bridge_loads_nothing_heavy(served, form):
    link = served.home / "link.toml"
    link.unlink(missing_ok=True)
    link.symlink_to(served.config)
    environment = {"PYTHONPROFILEIMPORTTIME": "1", "WATCHBILL_CONFIG": "other.toml"}
    session = legacy(served, arguments=[part.format(link.name) for part in form], env=environment)
    session.process.stdin.close()
    imports = session.process.stderr.read().decode().partition("server.main")[2]
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in imports.splitlines()}
    assert "select" in loaded
    assert not loaded & {"typing", "pathlib", "asyncio", "subprocess", "hashlib", "pydantic", "typer", "mcp"}


def test_the_assistant_is_told_why_the_daemon_cannot_start(watchbill):
    watchbill.configure(ECHO, server="slotz = 2")
    message = Stdio(watchbill).initialize()["error"]["message"]
    assert "could not start" in message
    assert str(watchbill.config) in message
    assert "Did you mean 'slots'?" in message


@pytest.fixture
def stand_in(watchbill):
    """A socket in the daemon's place, which a test answers by hand."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(socket_path(watchbill.config))
        listener.listen()
        listener.settimeout(PATIENCE)
        yield listener


def greet_as(listener, version):
    connection, _ = listener.accept()
    connection.settimeout(PATIENCE)
    connection.recv(100)
    connection.sendall(json.dumps({"version": version}).encode() + b"\n")
    return connection


def test_a_daemon_of_another_version_is_reported(watchbill, stand_in):
    session = modern(watchbill)
    session.start("list_agents")
    with greet_as(stand_in, "0.0.1"):
        result = session.answer()["result"]
    assert result["isError"]
    assert all(part in result["content"][0]["text"] for part in ("0.0.1", __version__, "watchbill stop"))

    with ThreadPoolExecutor() as pool, Client(watchbill.config) as client:
        asked = pool.submit(client.call, "runs.page")
        with greet_as(stand_in, "0.0.1"), pytest.raises(DaemonError, match="watchbill stop"):
            asked.result()


def test_an_unanswered_call_does_not_start_a_stopped_daemon(watchbill, stand_in):
    watchbill.configure(ECHO)
    impatient = "import sys; from server import bridge; bridge.RESTART_PATIENCE = 0; bridge.run(sys.argv[1])"
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "list_agents"}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": watchbill.environment}
    with subprocess.Popen([sys.executable, "-c", impatient, watchbill.config], bufsize=0, **pipes) as process:
        process.stdin.write(json.dumps(call).encode() + b"\n")
        with greet_as(stand_in, __version__) as connection:
            connection.recv(1000)
            stand_in.close()
        result = json.loads(process.stdout.readline())["result"]
    assert result["content"][0]["text"] == bridge.STOPPED
    assert not watchbill.data_dir.exists()


def test_a_call_that_a_dying_daemon_never_read_starts_the_next(watchbill):
    watchbill.configure(ECHO).start()
    session = legacy(watchbill)
    session.ask("ping")
    pid = watchbill.pid
    os.kill(pid, signal.SIGSTOP)
    session.start("run_agent", agent="echo")
    os.kill(pid, signal.SIGKILL)
    assert session.answer()["result"]["structuredContent"]["run_id"] == "r1"
    assert not alive(pid)


def test_the_daemon_is_started_through_its_service_when_one_is_installed(watchbill, monkeypatch):
    watchbill.configure(ECHO)
    monkeypatch.setenv("HOME", str(watchbill.home))
    unit = launch.service_file(watchbill.config)
    unit.parent.mkdir(parents=True)
    unit.touch()
    for name in ("systemctl", "launchctl"):
        manager = watchbill.folder / name
        manager.write_text(f'#!/bin/sh\necho "$@" > asked\n"{PROGRAM}" serve > /dev/null 2>&1 &\n')
        manager.chmod(0o700)

    legacy(watchbill, env={"PATH": f"{watchbill.folder}{os.pathsep}{os.environ['PATH']}"})

    assert launch.service_name(watchbill.config) in (watchbill.home / "asked").read_text()
    assert not watchbill.call("daemon.status")["on_demand"]


def test_the_configuration_is_never_sought_in_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.toml").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CONFIG_HOME", ".")
    monkeypatch.delenv("WATCHBILL_CONFIG", raising=False)
    assert Path(config_path(None)).is_relative_to(tmp_path / "home")
    monkeypatch.setenv("WATCHBILL_CONFIG", "~/named.toml")
    assert config_path(None) == str(tmp_path / "home/named.toml")
    assert config_path("given.toml") == str(tmp_path / "given.toml")

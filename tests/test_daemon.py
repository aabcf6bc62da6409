import asyncio
import logging
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest

from server import lock, logs
from server.local import Client, Refused, socket_path
from server.probes import heartbeat
from server.serving import UPKEEP, Daemon
from storage.database import StoreError
from tests.support.stdio import ECHO, HELD, legacy
from tests.support.waiting import PATIENCE, eventually, until

NIGHTLY = """
[automations.nightly]
command = ["true"]
schedule = { cron = "0 3 * * *", timezone = "UTC" }
"""


@pytest.fixture(scope="module")
def served(shared_watchbill):
    shared_watchbill.data_dir.mkdir(mode=0o755)
    return shared_watchbill.configure(ECHO).start()


@asynccontextmanager
async def running(cores, text, server="", on_demand=False):
    """A daemon inside this process, on the test's clock. Yields its core, and the task that ends when it stops."""
    async with cores.open(text, server) as core:
        with lock.hold(core.data_dir, core.config) as held:
            async with Daemon(core, held, on_demand).open() as daemon:
                task = asyncio.create_task(daemon.run())
                try:
                    await eventually(lambda: cores.clock.now() + UPKEEP in cores.clock.alarms)
                    yield core, task
                finally:
                    daemon.stop()
                    await task


async def pass_minutes(cores, minutes):
    for _ in range(minutes):
        await eventually(lambda: cores.clock.alarms.count(cores.clock.now() + 60) >= 2)
        cores.clock.advance(60)


def ask(cores, method, **arguments):
    return asyncio.to_thread(Client(cores.config, start=False).call, method, **arguments)


async def probe(url):
    async with httpx2.AsyncClient(trust_env=False) as client:
        return (await client.get(f"{url}/healthz")).status_code


def test_serve_says_how_to_connect(served):
    printed = (served.folder / "serve.out").read_text()
    assert f"watchbill stdio --config {served.config}" in printed
    assert f"{served.url}/mcp" in printed


def test_the_data_folder_and_the_socket_are_private(served):
    socket_file = Path(socket_path(served.config))
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (served.data_dir, socket_file.parent, socket_file)]
    assert modes == [0o700, 0o700, 0o600]


def test_a_second_daemon_for_the_same_file_names_the_first(served):
    assert f"process {served.pid}" in served.cli("serve", status=1).stderr


def test_another_file_on_the_same_data_folder_is_refused_by_name(served, watchbill):
    watchbill.configure(ECHO, server=f'data_dir = "{served.data_dir}"')
    assert str(served.config) in watchbill.cli("serve", status=2).stderr


def test_the_lock_is_waited_for_while_a_dead_owners_child_still_shares_it(tmp_path):
    with lock.hold(tmp_path, tmp_path / "config.toml") as held:
        reaper = subprocess.Popen([sys.executable, "-IS", "-c", "open('reaped', 'w')"], pass_fds=[held], cwd=tmp_path)
    with reaper, lock.hold(tmp_path, tmp_path / "config.toml"):
        assert (tmp_path / "reaped").exists()


def test_a_data_folder_that_cannot_be_made_is_explained(watchbill):
    watchbill.configure(ECHO, server='data_dir = "config.toml/state"')
    assert "data_dir" in watchbill.cli("serve", status=2).stderr


def test_services_are_called_by_name_with_checked_arguments(served):
    assert served.run("echo", context="by name")["output"] == "by name"
    with pytest.raises(Refused, match="Did you mean 'context'"):
        served.call("runs.start", name="echo", contxt="typo")
    with pytest.raises(Refused) as refused:
        served.call("runs.get", run_id="r999")
    assert refused.value.kind == "NotFound"


@pytest.mark.parametrize(
    "method", ["nothing", "no.such", "runs.no_such", "core.open_core", "credentials.identify", "..runs", "views.iso"]
)
def test_only_services_can_be_called(served, method):
    with pytest.raises(Refused, match="no method"):
        served.call(method)


def test_a_stopping_daemon_answers_those_who_wait_and_exits_cleanly(watchbill):
    watchbill.configure(HELD).start()
    session, gate, url = legacy(watchbill), watchbill.folder / "gate", watchbill.url
    session.start("run_agent", agent="held", context=str(gate))
    until(gate.with_suffix(".starts").exists)

    watchbill.process.send_signal(signal.SIGTERM)
    until(lambda: not os.path.lexists(socket_path(watchbill.config)))
    assert httpx2.get(f"{url}/mcp", trust_env=False).status_code == 401
    gate.touch()

    assert session.answer()["result"]["structuredContent"]["status"] == "succeeded"
    assert watchbill.process.wait(PATIENCE) == 0
    assert lock.wait_until_free(watchbill.data_dir)
    assert "ERROR" not in watchbill.log


def test_stored_schedules_go_on_when_the_file_is_broken_at_the_start(watchbill):
    password = "a-password-in-the-environment"
    server = 'data_dir = "elsewhere"\ntemporal = { api_key = "${ENGINE_KEY}" }'
    watchbill.configure(NIGHTLY, server=server, env={"ENGINE_KEY": password}).start().kill()
    watchbill.config.write_text("[server\n")

    status = watchbill.start().call("health.status")

    assert [each["name"] for each in status["upcoming"]] == ["nightly"]
    assert any("not valid TOML" in problem for problem in status["problems"])
    (remembered,) = watchbill.home.rglob("*.json")
    assert password not in remembered.read_text()


def test_a_broken_file_that_never_worked_is_refused_with_its_problems(watchbill):
    watchbill.config.write_text("[server\n")
    assert "not valid TOML" in watchbill.cli("serve", status=2).stderr


async def test_a_taken_port_leaves_the_socket_working_and_is_used_once_it_is_free(cores):
    with socket.create_server(("127.0.0.1", 0)) as other:
        address = f"127.0.0.1:{other.getsockname()[1]}"
        async with running(cores, ECHO, f'listen = "{address}"') as (core, _):
            assert (await ask(cores, "daemon.status"))["url"] is None
            assert any(address in problem for problem in (await ask(cores, "health.status"))["problems"])

            other.close()
            cores.clock.advance(UPKEEP)
            await eventually(lambda: core.url == f"http://{address}")
            assert core.notes == []


async def test_a_new_listen_address_replaces_the_old_only_once_it_works(cores):
    async with running(cores, ECHO) as (core, _):
        first = core.url
        with socket.create_server(("127.0.0.1", 0)) as other:
            address = f"127.0.0.1:{other.getsockname()[1]}"
            await cores.edit(core, ECHO, f'listen = "{address}"')
            cores.clock.advance(UPKEEP)
            await eventually(lambda: core.notes)
            assert await probe(first) == 200
        cores.clock.advance(UPKEEP)
        await eventually(lambda: core.url == f"http://{address}")
        assert await probe(core.url) == 200


def test_a_socket_that_was_cleaned_away_is_made_again(served):
    pid = served.pid
    Path(socket_path(served.config)).unlink()
    assert until(lambda: served.pid) == pid


def test_a_second_ctrl_c_does_not_wait_for_calls_in_flight(watchbill):
    watchbill.configure(HELD).start().call("runs.start", name="held", context=str(watchbill.folder / "gate"))
    until((watchbill.folder / "gate.starts").exists)
    watchbill.process.send_signal(signal.SIGINT)
    until(lambda: "Ctrl-C again" in (watchbill.folder / "serve.out").read_text())
    watchbill.process.send_signal(signal.SIGINT)
    assert watchbill.process.wait(PATIENCE) == -signal.SIGINT


async def test_a_stalled_daemon_fails_its_probe_and_sends_no_heartbeat(cores, monkeypatch):
    async def full(*arguments):
        raise StoreError("The disk is full.")

    async with running(cores, ECHO) as (core, _):
        await cores.edit(core, ECHO, 'heartbeat_url = "${UNSET_URL}"')
        assert "UNSET_URL" in await heartbeat(core)
        with monkeypatch.context() as patch:
            patch.setattr(core.store.database, "write", full)
            assert await probe(core.url) == 503
            assert await heartbeat(core) is None


async def test_a_daemon_whose_data_folder_is_deleted_stops(cores):
    async with running(cores, ECHO) as (core, task):
        shutil.rmtree(core.data_dir)
        cores.clock.advance(UPKEEP)
        await eventually(task.done)


async def test_a_daemon_started_on_demand_exits_an_hour_after_its_last_use(cores):
    async with running(cores, ECHO, on_demand=True) as (_, task):
        await pass_minutes(cores, 1)
        cores.clock.advance(3000)
        await ask(cores, "runs.page")
        cores.clock.advance(3400)
        await pass_minutes(cores, 2)
        assert not task.done()
        cores.clock.advance(100)
        await eventually(task.done)


@pytest.mark.parametrize(("text", "on_demand"), [(ECHO, False), (NIGHTLY, True)], ids=["served", "scheduled"])
async def test_a_daemon_that_is_needed_does_not_exit(cores, text, on_demand):
    async with running(cores, text, on_demand=on_demand) as (_, task):
        await pass_minutes(cores, 1)
        cores.clock.advance(7200)
        await pass_minutes(cores, 2)
        assert not task.done()


async def test_the_heartbeat_is_pinged_each_minute_and_its_failure_is_shown_without_the_url(cores):
    pings, statuses = [], iter([200, 404, 200])

    async def answer(reader, writer):
        pings.append((await reader.readuntil(b"\r\n\r\n")).split()[1])
        writer.write(b"HTTP/1.1 %d Answered\r\ncontent-length: 0\r\n\r\n" % next(statuses))
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1") as monitor:
        (cores.folder / ".env").write_text(f"PING=http://127.0.0.1:{monitor.sockets[0].getsockname()[1]}/private-path")
        async with running(cores, ECHO, 'heartbeat_url = "${PING}"') as (core, _):
            await pass_minutes(cores, 1)
            (note,) = await eventually(lambda: core.notes)
            assert "404" in note
            assert "private-path" not in note
            await pass_minutes(cores, 1)
            await eventually(lambda: not core.notes)
    assert pings == [b"/private-path"] * 3


def test_the_log_is_rotated_and_holds_no_secret(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "FILE_BYTES", 1_000)
    monkeypatch.setattr(logging, "raiseExceptions", True)
    with logs.logging_to(tmp_path, logs.Scrubbed(lambda text: text.replace("hunter2", "[redacted]")), terminal=False):
        for _ in range(100):
            logging.getLogger("elsewhere").error("It failed.", exc_info=ValueError("hunter2 is wrong"))
    texts = [file.read_text() for file in tmp_path.iterdir()]
    assert len(texts) == logs.OLD_FILES + 1
    assert all("[redacted] is wrong" in text and "hunter2" not in text for text in texts)

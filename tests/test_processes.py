import asyncio
import fcntl
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import uvloop

from scheduler.errors import NotReady
from scheduler.processes import Processes
from scheduler.tools.commands import STDERR_BYTES, run_command
from tests.support.waiting import alive, eventually

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, such a process ends only with the daemon")

FAMILY = "sh -c 'sleep 60 & echo $$ $! $PPID > pids.part; mv pids.part pids; wait' & wait"
UNMARKED = f'exec env -i PATH="$PATH" sh <<"END"\n{FAMILY}\nEND'
RUNAWAY = "setsid sh -c 'echo $$ > pids.part; mv pids.part pids; exec sleep 60' &"


@pytest.fixture
async def processes():
    async with Processes.open(None) as processes:
        yield processes


@pytest.fixture
def run(processes, tmp_path):
    def run(command, **options):
        return run_command(processes, command, **{"cwd": str(tmp_path), "env": {}, "stdin": "", "limit": 100} | options)

    return run


async def pids_in(folder):
    await eventually((folder / "pids").exists)
    return [int(pid) for pid in (folder / "pids").read_text().split()]


async def test_a_command_gives_its_status_and_both_outputs(run):
    finished = await run("echo out; echo err >&2; exit 3")
    assert (finished.status, finished.stdout, finished.stderr, finished.overflowed) == (3, "out\n", "err\n", False)


async def test_a_list_never_meets_the_shell(run):
    assert (await run(("echo", "$HOME; `id` *"))).stdout == "$HOME; `id` *\n"


async def test_input_larger_than_a_pipe_arrives_whole_and_bare(run):
    text = "$(touch made) é\n" * 100_000
    assert (await run("cat", stdin=text, limit=10_000_000)).stdout == text


async def test_a_command_may_ignore_its_input(run):
    assert (await run("exec <&-; echo done", stdin="x" * 1_000_000)).stdout == "done\n"


async def test_a_command_sees_a_minimal_environment_and_its_own(monkeypatch, tmp_path):
    monkeypatch.setenv("SOME_API_KEY", "secret")
    monkeypatch.setenv("LC_TIME", "C")
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")
    async with Processes.open(None) as processes:
        finished = await run_command(processes, ("env",), cwd=str(tmp_path), env={"OWN": "1"}, stdin="", limit=99_999)
    seen = dict(line.split("=", 1) for line in finished.stdout.splitlines())
    assert "SOME_API_KEY" not in seen
    assert {"PATH", "LC_TIME", "https_proxy", "OWN"} <= seen.keys()


async def test_output_that_is_not_utf_8_is_kept_and_a_byte_order_mark_is_not(run):
    assert (await run(r"printf '\357\273\277caf\351'")).stdout == "caf\ufffd"


async def test_output_may_reach_the_limit_but_not_pass_it(run):
    assert (await run("printf 12345", limit=5)).stdout == "12345"
    assert (await run("printf 123456", limit=5)).overflowed


async def test_endless_output_is_stopped_and_none_of_it_is_passed_on(run):
    finished = await run("yes", limit=1_000_000)
    assert (finished.overflowed, finished.stdout) == (True, "")


async def test_only_the_end_of_standard_error_is_kept_and_no_word_is_halved(run):
    finished = await run("yes secret-word | head -n 100000 >&2; echo last >&2")
    assert len(finished.stderr) <= STDERR_BYTES + 4
    assert set(finished.stderr.split()) == {"...", "secret-word", "last"}


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        (("no-such-program",), {}, "'no-such-program' was not found"),
        (("./notes",), {}, "chmod"),
        (("./script",), {}, "#!/bin/sh"),
        ("true", {"cwd": "/no/such/folder"}, "/no/such/folder cannot be entered"),
        ("true", {"env": {"BAD": "\0"}}, "null byte"),
    ],
)
async def test_a_command_that_cannot_start_says_why(run, tmp_path, command, options, message):
    (tmp_path / "notes").touch(0o600)
    (tmp_path / "script").touch(0o700)
    before = psutil.Process().num_fds()
    with pytest.raises(NotReady, match=message):
        await run(command, **options)
    assert psutil.Process().num_fds() <= before


async def test_a_background_child_that_holds_the_output_ends_with_the_command(run):
    finished = await run("sleep 60 & echo $!")
    assert finished.status == 0
    assert not alive(int(finished.stdout))


@pytest.mark.parametrize("prefix", ["", "trap '' TERM; "])
async def test_cancelling_leaves_no_child_or_grandchild(run, tmp_path, prefix):
    running = asyncio.create_task(run(prefix + FAMILY))
    pids = await pids_in(tmp_path)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert not any(map(alive, pids))


async def test_a_cancelled_command_may_tidy_up_first(run, tmp_path):
    running = asyncio.create_task(run(f"trap ': > tidied; exit' TERM; {FAMILY}"))
    await pids_in(tmp_path)
    running.cancel()
    await asyncio.wait([running])
    assert (tmp_path / "tidied").exists()


async def test_a_second_cancellation_does_not_spare_a_command(run, tmp_path):
    running = asyncio.create_task(run(f"trap '' TERM; {FAMILY}"))
    pids = await pids_in(tmp_path)
    while running.cancel():
        await asyncio.sleep(0)
    await eventually(lambda: not any(map(alive, pids)))


@on_linux
@pytest.mark.parametrize("linger", ["", "sleep 1.1"])
async def test_a_grandchild_that_left_the_group_ends_with_the_command(run, tmp_path, linger):
    await run(f"{RUNAWAY} until [ -e pids ]; do :; done; {linger}")
    assert not any(map(alive, await pids_in(tmp_path)))


@on_linux
async def test_a_grandchild_is_caught_at_any_moment_of_its_escape(run):
    for spin in range(60):
        finished = await run(f"setsid sleep 60 & echo $!; i=0; while [ $i -lt {spin * 15} ]; do i=$((i+1)); done")
        await eventually(lambda: not alive(int(finished.stdout)))  # noqa: B023


@on_linux
async def test_the_end_of_one_command_spares_the_processes_of_another(run, tmp_path):
    first = asyncio.create_task(run("until [ -e pids ]; do sleep 0.01; done"))
    second = asyncio.create_task(run(f"{RUNAWAY} wait"))
    await first
    assert all(map(alive, await pids_in(tmp_path)))
    second.cancel()
    await asyncio.wait([second])


@pytest.mark.parametrize("has_pidfd", [True, False])
@pytest.mark.parametrize("loop", [asyncio.SelectorEventLoop, uvloop.new_event_loop])
def test_many_commands_at_once_each_get_their_own_output_and_leak_nothing(loop, has_pidfd, monkeypatch):
    if not has_pidfd:
        monkeypatch.delattr(os, "pidfd_open", raising=False)

    async def main():
        async with Processes.open(None) as processes:
            before = psutil.Process().num_fds()
            runs = [run_command(processes, "cat", cwd="/", env={}, stdin=str(n), limit=9) for n in range(50)]
            assert [finished.stdout for finished in await asyncio.gather(*runs)] == [str(n) for n in range(50)]
            assert psutil.Process().num_fds() <= before

    with asyncio.Runner(loop_factory=loop) as runner:
        runner.run(main())


DAEMON = """
import asyncio, fcntl, os, subprocess, sys
from pathlib import Path
from scheduler.processes import Processes
from scheduler.tools.commands import run_command

class Fatal(subprocess.Popen):
    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        Path("pids").write_text(str(self.pid))
        os.kill(os.getpid(), 9)

async def main(how, command):
    lock = os.open("lock", os.O_CREAT | os.O_RDWR)
    fcntl.flock(lock, fcntl.LOCK_EX)
    async with Processes.open(lock) as processes:
        if how == "shim":
            shim = processes.shim("/bin/sh", Path.cwd() / "the shims")
            await (await asyncio.create_subprocess_exec(shim, "-c", command)).wait()
        if how == "die in spawn":
            subprocess.Popen = Fatal
        await run_command(processes, command, cwd=".", env={}, stdin="", limit=100)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture
def start_daemon(tmp_path):
    started = []

    def start(how, command):
        environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(Path(__file__).parents[1])}
        started.append(subprocess.Popen([sys.executable, "-c", DAEMON, how, command], cwd=tmp_path, env=environment))
        return started[-1]

    yield start
    for daemon in started:
        daemon.kill()
        daemon.wait()


def lock_is_free(folder):
    with (folder / "lock").open() as lock, suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def reapers_of(daemon):
    with suppress(psutil.NoSuchProcess):
        return [child for child in psutil.Process(daemon.pid).children() if "reaper.py" in " ".join(child.cmdline())]


@pytest.mark.parametrize(
    ("how", "command"),
    [
        ("command", FAMILY),
        ("command", UNMARKED),
        ("shim", FAMILY),
        pytest.param("command", f"{RUNAWAY} wait", marks=on_linux),
    ],
    ids=["family", "empty environment", "shim", "left the group"],
)
async def test_nothing_outlives_a_killed_daemon(start_daemon, tmp_path, how, command):
    daemon = start_daemon(how, command)
    pids = await pids_in(tmp_path)
    daemon.kill()
    await eventually(lambda: not any(map(alive, pids)))


async def test_a_child_that_the_daemon_had_no_time_to_register_ends_too(start_daemon, tmp_path):
    daemon = start_daemon("die in spawn", "exec sleep 60")
    assert daemon.wait() == -signal.SIGKILL
    await eventually(lambda: lock_is_free(tmp_path))
    assert not any(map(alive, await pids_in(tmp_path)))


async def test_the_data_folder_stays_locked_until_the_children_are_dead(start_daemon, tmp_path):
    daemon = start_daemon("command", FAMILY)
    pids = await pids_in(tmp_path)
    (reaper,) = reapers_of(daemon)
    reaper.suspend()
    try:
        daemon.kill()
        daemon.wait()
        assert not lock_is_free(tmp_path)
    finally:
        reaper.resume()
    await eventually(lambda: lock_is_free(tmp_path) and not any(map(alive, pids)))


async def test_a_dead_reaper_is_replaced_by_one_that_knows_the_running_children(start_daemon, tmp_path):
    daemon = start_daemon("command", UNMARKED)
    pids = await pids_in(tmp_path)
    (first,) = reapers_of(daemon)
    first.kill()
    await eventually(lambda: reapers_of(daemon) not in (None, [], [first]))
    assert all(map(alive, pids))
    daemon.kill()
    await eventually(lambda: not any(map(alive, pids)))


async def test_a_shim_passes_everything_through_and_what_its_program_leaves_is_ended(processes, tmp_path):
    shim = processes.shim("/bin/sh", tmp_path / "it's here")
    script = 'sleep 60 >/dev/null & echo "$! $$ $1"; exit 4'
    program = await asyncio.create_subprocess_exec(shim, "-c", script, "sh", "a  b", stdout=subprocess.PIPE)
    left, pid, argument = (await program.communicate())[0].decode().split(" ", 2)
    assert (program.returncode, int(pid), argument) == (4, program.pid, "a  b\n")
    await eventually(lambda: not alive(int(left)))


async def test_a_shim_starts_nothing_once_its_daemon_has_stopped(tmp_path):
    async with Processes.open(None) as processes:
        shim = processes.shim("/bin/sh", tmp_path)
    finished = subprocess.run([shim, "-c", "echo ran"], capture_output=True, text=True)
    assert finished.stdout == ""
    assert "has stopped" in finished.stderr

"""The process that ends the daemon's children when the daemon dies, however it dies.

It runs as a script, on the standard library alone, and reads lines from a pipe that only the daemon writes to:
`?` before a spawn, `+GROUP` after it, and `-GROUP` once that group is gone. The end of the pipe is the daemon's end.
It inherits the data folder's lock, so the next daemon cannot recover a run whose command is still alive.
"""

import os
import select
import signal
import sys
import time
from collections.abc import Iterable

# Every child carries this variable and hands it down, which gives away those that leave their process group.
MARK = "WATCHBILL_PROCESS"
HAS_PROC = sys.platform == "linux"

_BATCH_MILLISECONDS = 50
_SPAWN_SECONDS = 0.2
_PATIENCE_SECONDS = 2.0


def signal_group(group: int, number: int) -> bool:
    """Whether the group had a member to signal."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def read_proc(name: str) -> bytes | None:
    """A file of /proc, or None if its process is gone or is not ours."""
    try:
        with open(f"/proc/{name}", "rb", buffering=0) as file:  # noqa: PTH123 (pathlib would double the cost)
            return file.read()
    except OSError:
        return None


def every_pid() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]  # noqa: PTH208


def kill_marked(mark: str, pids: Iterable[int]) -> bool:
    """Kill those of `pids` whose mark starts with `mark`. True if another look is needed."""
    wanted = f"{MARK}={mark}".encode()
    again = False
    for pid in pids:
        environment = read_proc(f"{pid}/environ")
        if environment == b"":
            again |= _is_loading(pid)
            environment = read_proc(f"{pid}/environ")
        if environment and wanted in environment:
            again |= _kill(pid)
    return again


def lives_in(group: int, pid: int) -> bool:
    """Signals still reach the dead whom nobody has collected, and in a container perhaps nobody will."""
    try:
        return os.getpgid(pid) == group and _status(pid)[0] != b"Z"
    except (OSError, IndexError):
        return False


def _status(pid: int) -> list[bytes]:
    return (read_proc(f"{pid}/stat") or b"").rpartition(b")")[2].split()


def _is_loading(pid: int) -> bool:
    """In the middle of exec a process has memory but no code yet, and its environment reads as empty."""
    fields = _status(pid)
    return bool(fields) and fields[20] != b"0" and fields[23] == b"0"


def _kill(pid: int) -> bool:
    signal_group(pid, signal.SIGKILL)  # if it leads a group, that holds its children, marked or not
    try:
        os.kill(pid, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _kill_listed(mark: str) -> bool:
    """Where there is no /proc, ps shows environments."""
    import subprocess

    listing = subprocess.run(["/bin/ps", "axeww", "-o", "pid=,command="], capture_output=True, check=False).stdout
    wanted = f"{MARK}={mark}".encode()
    killed = [_kill(int(line.split()[0])) for line in listing.splitlines() if wanted in line]
    return any(killed)


def _follow() -> tuple[set[int], bool]:
    """Read until the daemon is gone. Returns its groups, and whether it died in the middle of a spawn."""
    groups: set[int] = set()
    spawning = False
    rest = b""
    hangup = select.poll()
    hangup.register(0, select.POLLHUP)
    while chunk := os.read(0, 1 << 16):
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            if line.startswith(b"-"):
                groups.discard(int(line[1:]))
            elif line.startswith(b"+"):
                groups.add(int(line[1:]))
            spawning = line == b"?"
        # Waking for every line would take a core from a busy daemon. Its death still ends this wait at once.
        hangup.poll(_BATCH_MILLISECONDS)
    return groups, spawning


def main(mark: str) -> None:
    # A service manager signals every process of the service; this one has to be the last to go.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    groups, spawning = _follow()
    for group in groups:
        signal_group(group, signal.SIGKILL)
    if spawning:
        time.sleep(_SPAWN_SECONDS)  # the unregistered child shows its mark only once it has loaded its program
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (kill_marked(mark, every_pid()) if HAS_PROC else _kill_listed(mark)) and time.monotonic() < deadline:
        time.sleep(0.002)


if __name__ == "__main__":
    main(sys.argv[1])

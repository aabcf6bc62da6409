"""One daemon per data folder. Holding its lock proves that the last owner, and all that it started, is dead."""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from server.local import Client, DaemonError

PATIENCE = 30.0  # a stopping daemon gives its calls 20 seconds; a killed one's reaper needs far less
RETRY = 0.02


class Held(Exception):
    """Another process has the data folder."""


class AlreadyRunning(Held):
    """It is this configuration file's own daemon."""


@contextmanager
def hold(data_dir: Path, config: Path) -> Iterator[int]:
    """Make the folder private, lock it, and yield the lock's descriptor."""
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    data_dir.chmod(0o700)
    # The folder itself is locked, since a lock file can be deleted from under its owner.
    lock = os.open(data_dir, os.O_RDONLY)
    try:
        _acquire(lock, data_dir, config)
        with suppress(OSError):  # it only serves a message, so a full disk must not stop the start
            (data_dir / "owner.json").write_text(json.dumps({"config": str(config)}))
        yield lock
    finally:
        os.close(lock)  # never LOCK_UN: the reaper shares the lock until the last child is dead


def still_held(lock: int, data_dir: Path) -> bool:
    """False once the locked folder has been deleted or replaced."""
    try:
        return os.path.samestat(os.fstat(lock), data_dir.stat())
    except (FileNotFoundError, NotADirectoryError):
        return False


def wait_until_free(data_dir: Path) -> bool:
    """Wait for a stopping daemon, and all that it started, to be gone. False if that takes too long."""
    deadline = time.monotonic() + PATIENCE
    lock = os.open(data_dir, os.O_RDONLY)
    try:
        while not _take(lock):
            if time.monotonic() > deadline:
                return False
            time.sleep(RETRY)
        return True
    finally:
        os.close(lock)


def _take(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _acquire(lock: int, data_dir: Path, config: Path) -> None:
    deadline = time.monotonic() + PATIENCE
    while True:
        if pid := _daemon_of(config):
            raise AlreadyRunning(f"Watchbill is already serving {config}, as process {pid}. `watchbill stop` ends it.")
        if _take(lock):
            return
        owner = _owner(data_dir)
        if owner and owner.resolve() != config.resolve() and _daemon_of(owner):
            raise Held(
                f"The data folder {data_dir} is in use by the daemon of {owner}. "
                f"Stop that one, or give {config} a data_dir of its own under [server]."
            )
        if time.monotonic() > deadline:
            raise Held(f"The data folder {data_dir} is locked by a process that does not answer. End it, and retry.")
        time.sleep(RETRY)


def _owner(data_dir: Path) -> Path | None:
    try:
        return Path(json.loads((data_dir / "owner.json").read_text())["config"])
    except (OSError, ValueError):
        return None


def _daemon_of(config: Path) -> int | None:
    try:
        with Client(config, start=False) as client:
            return int(client.call("daemon.status")["pid"])
    except DaemonError:
        return None

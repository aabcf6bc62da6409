"""Notices a saved change to the configuration.

It looks at each file's status instead of asking the system for events. That costs microseconds, and works the same
through symbolic links, replaced folders, container mounts and network drives, where events go missing.
"""

import time
from asyncio import sleep
from collections.abc import Mapping
from pathlib import Path

from scheduler.config.files import digest_of, read_bytes
from scheduler.config.loading import Loaded

_INTERVAL = 0.4
_LONGEST_INTERVAL = 1.5
_INTERVAL_PER_FILE = 0.005
_PAUSE = 0.05  # editors save in pieces; a file that has been still for this long is taken as whole
_PAUSES = 6
_CLOCK_GRAIN = 2.0  # two writes closer together than this can leave the same times on a file

Status = tuple[int, int, float, float] | None


async def changed(loaded: Loaded) -> None:
    """Return once any file holds something other than what was loaded."""
    interval = min(_INTERVAL + _INTERVAL_PER_FILE * len(loaded.digests), _LONGEST_INTERVAL)
    verified: dict[Path, Status] = {}
    while (path := _first_changed(loaded.digests, verified)) is None:
        await sleep(interval)
    for _ in range(_PAUSES):
        before = _status(path)
        await sleep(_PAUSE)
        if _status(path) == before:
            return


def _first_changed(digests: Mapping[Path, str], verified: dict[Path, Status]) -> Path | None:
    """`verified` has the status at which each file's content was last found unchanged, so it is not read again."""
    settled = time.time() - _CLOCK_GRAIN
    for path, digest in digests.items():
        status = _status(path)
        if path in verified and verified[path] == status:
            continue
        if _digest(path) != digest:
            return path
        if status is None or status[-1] < settled:
            verified[path] = status
    return None


def _status(path: Path) -> Status:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime, status.st_ctime


def _digest(path: Path) -> str:
    try:
        return digest_of(read_bytes(path))
    except ValueError:
        return ""

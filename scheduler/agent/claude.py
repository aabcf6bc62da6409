"""The user's own `claude` program, which serves a Claude subscription as a plain model."""

import asyncio
import re
import shutil
from pathlib import Path

from scheduler.errors import NotReady, Unreachable
from scheduler.processes import Processes
from scheduler.tools.commands import run_command

# An older one may take "@file" in a payload as an order to read that file, and send it to the model.
OLDEST = (2, 1, 248)
VERSION_SECONDS = 30


async def checked_claude(processes: Processes, data_dir: Path) -> Path:
    """An executable that runs `claude` so that it cannot outlive the daemon."""
    program = str(Path(shutil.which("claude") or "claude").absolute())
    try:
        async with asyncio.timeout(VERSION_SECONDS):
            finished = await run_command(processes, (program, "--version"), cwd="/", env={}, stdin="", limit=10_000)
    except TimeoutError:
        raise Unreachable(f"`{program} --version` did not answer within {VERSION_SECONDS} s.") from None
    version = re.match(r"(\d+)\.(\d+)\.(\d+)", finished.stdout)
    if version is None or tuple(map(int, version.groups())) < OLDEST:
        raise NotReady(
            f"{program} is version {version[0] if version else 'unknown'}, and Watchbill needs "
            f"{'.'.join(map(str, OLDEST))} or later. Run `claude update`."
        )
    return processes.shim(program, data_dir / "shims")

"""Runs an automation's `command` and collects what it prints."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

from scheduler.pipes import Tail
from scheduler.processes import Processes

STDERR_BYTES = 16_000


@dataclass(frozen=True, slots=True)
class Finished:
    status: int  # minus the signal's number if one ended it
    stdout: str  # empty when it overflowed, so that a part is never taken for the whole
    stderr: str  # its end
    overflowed: bool


async def run_command(
    processes: Processes,
    command: str | tuple[str, ...],
    *,
    cwd: str,
    env: Mapping[str, str],
    stdin: str,
    limit: int,
) -> Finished:
    """Run a string in the shell, or a tuple as it is, until it exits or has printed more than `limit` bytes.

    However this ends, nothing that the command started is left. Raises NotReady if it cannot start.
    """
    stdout = bytearray()
    stderr = Tail(STDERR_BYTES)
    over = asyncio.Event()

    def collect(chunk: bytes) -> None:
        if len(stdout) <= limit:
            stdout.extend(chunk)
        if len(stdout) > limit:
            over.set()

    argv = ("/bin/sh", "-c", command) if isinstance(command, str) else command
    child = processes.spawn(argv, cwd=cwd, env=env, stdout=collect, stderr=stderr.add)
    try:
        child.exited.add_done_callback(lambda _: over.set())
        child.stdin.write(stdin.encode(errors="replace"), last=True)
        await over.wait()
    finally:
        await processes.end(child)
    overflowed = len(stdout) > limit
    text = "" if overflowed else stdout.decode("utf-8-sig", "replace")
    return Finished(await child.exited, text, stderr.text(), overflowed)

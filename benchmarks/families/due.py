"""Many schedules due in one second. Lateness ends when the command itself runs, which touches a file."""

import asyncio
import time
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from tempfile import mkdtemp

from benchmarks.bench import Row, text_of

COUNT, LEAD, SETTLE = 200, 8, 8


def plan(bench):
    return Path(mkdtemp(dir=bench.folder)), datetime.fromtimestamp(int(time.time()) + LEAD, UTC)


async def lateness(folder, due):
    assert time.time() < due.timestamp(), "Setting up took until after the due time."
    await asyncio.sleep(due.timestamp() + SETTLE - time.time())
    return [(file.stat().st_mtime - due.timestamp()) * 1000 for file in folder.iterdir()]


async def of_peer(bench):
    folder, due = plan(bench)
    schedule = f"{due.second} {due.minute} * * * *"
    async with bench.mcp_cron() as peer:
        for n in range(COUNT):
            await peer.call("add_task", name=f"a{n}", command=f"touch {folder}/{n}", schedule=schedule, enabled=True)
        late = await lateness(folder, due)
        stored = text_of(await peer.call("query_task_result", sql="SELECT id FROM results"))
        return median(late), max(late), COUNT - len(stored)


async def measure(bench):
    peer = await of_peer(bench) if bench.peer else (None, None, None)
    folder, due = plan(bench)
    schedule = f'schedule = {{ at = "{due:%Y-%m-%dT%H:%M:%S}", timezone = "UTC" }}'
    text = "".join(f'[automations.a{n}]\ncommand = "touch {folder}/{n}"\n{schedule}\n' for n in range(COUNT))
    with bench.watchbill(text, f"slots = {COUNT}") as watchbill:
        watchbill.start()
        late = await lateness(folder, due)
        stored = sum(len(watchbill.call("runs.page", name=f"a{n}", status="succeeded")["runs"]) for n in range(COUNT))
    for label, ours, theirs in (("median", median(late), peer[0]), ("worst", max(late), peer[1])):
        yield Row(
            f"{COUNT} due at once, {label} lateness", ours, "ms", theirs and theirs / 4, "1/4 of mcp-cron's", theirs
        )
    yield Row("The same, results lost", COUNT - stored, "runs", 0, "none", peer[2])

"""Starting: the bridge, the daemon, a command, and a run after a crash."""

import asyncio
from pathlib import Path
from statistics import median
from tempfile import mkdtemp
from time import perf_counter

from benchmarks.bench import ECHO, Row

SLOW = """
[automations.slow]
command = "echo >> starts; sleep 300"
command_effect = "read"
cwd = "{folder}"
"""


def resumption(bench):
    starts = Path(mkdtemp(dir=bench.folder), "starts")
    starts.touch()
    with bench.watchbill(SLOW.format(folder=starts.parent)) as watchbill:
        watchbill.start().call("runs.start", name="slow")
        watchbill.until(lambda: starts.stat().st_size == 1)
        began = perf_counter()
        watchbill.kill()
        watchbill.start().until(lambda: starts.stat().st_size == 2)
        return (perf_counter() - began) * 1000


async def measure(bench):
    await bench.take_floor()
    floor = bench.floor.start
    peer = bench.peer and await bench.start_time(bench.mcp_cron)
    with bench.watchbill(ECHO) as watchbill:
        cold = await bench.start_time(lambda: bench.assistant(watchbill), between=watchbill.stop)
        yield Row("Spawn `stdio` to `tools/list`, no daemon", cold, "ms", 1.6 * floor, "1.6 of F's start", peer)
        watchbill.start().run("echo")
        warm = await bench.start_time(lambda: bench.assistant(watchbill))
        yield Row("The same, daemon up", warm, "ms", floor / 20, "1/20 of F's start", peer)
        query = await bench.latency(lambda: asyncio.to_thread(watchbill.cli, "runs"), 15)
        yield Row("`watchbill runs`", query, "ms", floor / 4, "1/4 of F's start")
    resumed = median(resumption(bench) for _ in range(bench.samples(5)))
    yield Row("Crash to resumed run", resumed, "ms", 3 * floor, "3 times F's start")

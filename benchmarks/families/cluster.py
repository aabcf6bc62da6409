"""A node and its workers on PostgreSQL and Temporal, all on this machine."""

import asyncio
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.bench import CALLERS, Row, run
from tests.support.servers import PATH, Cluster, PostgresServer, TemporalServer
from tests.support.waiting import eventually

SLOTS_A_WORKER = 8
SLOW = 2
COMMANDS = {
    "touch": '["touch", "started"]',
    "slow": f'["sleep", "{SLOW}"]',
    "once": '"[ -e began ] || { touch began; sleep 600; }"',
}
FILE = "".join(
    f'[automations.{name}]\ncommand = {command}\ncommand_effect = "read"\nruntime = "bench"\n'
    "expose = true\noverlap = true\n"
    for name, command in COMMANDS.items()
)
BUSY = "SELECT active_time + idle_in_transaction_time FROM pg_stat_database WHERE datname = current_database()"
NO_TARGET = (None, "none set")


async def start_latency(bench, cluster, client):
    times = []
    for _ in range(bench.samples(100)):
        asked = time.time()
        await run(client, "touch")
        times.append((cluster.folder / "started").stat().st_mtime - asked)
    return median(times) * 1000


async def time_in_transactions(bench, cluster, client):
    """One run at a time waits for no lock, so this is an upper bound on how long a run holds it."""
    count, before = bench.samples(500), cluster.sql(BUSY)[0][0]
    for _ in range(count):
        await run(client, "touch")
    await asyncio.sleep(11)  # an idle session reports its figures within ten seconds
    return (cluster.sql(BUSY)[0][0] - before) / count


async def slow_rate(bench, client, slots):
    count, began = slots * (2 if bench.quick else 5), time.perf_counter()
    await asyncio.gather(*(run(client, "slow") for _ in range(count)))
    return count / (time.perf_counter() - began)


async def resumption(cluster, node, worker):
    run_id = node.call("runs.start", name="once")
    await eventually((cluster.folder / "began").exists)
    cluster.workers({"spare": ["bench"]})
    worker.kill()
    killed = time.perf_counter()
    assert node.wait(run_id)["status"] == "succeeded"
    return time.perf_counter() - killed


async def measure(bench):
    for name in ("postgres", "temporal"):
        assert shutil.which(name, path=PATH), f"{name} is not installed: .ci/run shows how"
    folder = Path(tempfile.mkdtemp(dir=bench.folder))
    with (
        PostgresServer(fsync=True) as postgres,
        TemporalServer() as temporal,
        Cluster(folder, postgres, temporal) as cluster,
    ):
        node = cluster.member("node", FILE).start()
        first = cluster.workers({"first": ["bench"]})["first"]
        async with bench.assistant(node) as client:
            touch = partial(run, client, "touch")
            yield Row("Cluster: `run_agent` to result", await bench.latency(touch, 100), "ms", *NO_TARGET)
            yield Row("Cluster: `run_agent` to start", await start_latency(bench, cluster, client), "ms", *NO_TARGET)
            busy = await time_in_transactions(bench, cluster, client)
            yield Row("Cluster: in transactions, a run", busy, "ms", *NO_TARGET)
            yield Row(
                "Cluster: `kill -9` to result elsewhere", await resumption(cluster, node, first), "s", 15, "fixed"
            )

            for workers, new in ((1, ""), (2, "b"), (4, "cd")):
                cluster.workers({name: ["bench"] for name in new})
                slots = SLOTS_A_WORKER * workers
                node.configure(FILE, f"{cluster.settings}slots = {slots}")
                await eventually(lambda slots=slots: node.call("health.status")["slots"] == slots)
                rate, label = await slow_rate(bench, client, slots), f"{SLOW} s runs, {slots} slots, workers: {workers}"
                yield Row(f"Cluster: {label}", rate, "runs/s", 0.8 * slots / SLOW, "0.8 of ideal", at_least=True)
            rate = await bench.rate(touch)
            yield Row(f"Cluster: {CALLERS} callers, instant runs", rate, "runs/s", *NO_TARGET, at_least=True)

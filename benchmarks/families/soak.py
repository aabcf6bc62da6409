"""100,000 runs of every sort, by every way in. What the daemon holds at the end is set against the first fifth."""

import asyncio
import itertools
from pathlib import Path
from tempfile import mkdtemp
from urllib.parse import urlsplit

import psutil

from benchmarks.bench import ECHO, TURN, Row, megabytes, run
from benchmarks.clients import http
from benchmarks.families import webhooks
from tests.support.connector import Connector
from tests.support.model import ScriptedModel, call, finish

RUNS, QUICK_RUNS, ROUNDS, CALLERS = 100_000, 2_000, 50, 4
DRIFT = 1.05
AUTOMATIONS = f"""{ECHO}{TURN}{webhooks.HOOK}
[automations]
fails = {{ command = "echo no >&2; exit 1", expose = true, overlap = true }}
slow = {{ command = "sleep 300 & wait", expose = true, overlap = true }}
calls = {{ prompt = "Look.", model = "caller", tools = "crm.read", expose = true, overlap = true }}
follows = {{ command = "cat", after = "calls", overlap = true }}
"""
RUNS_IN_A_MIX = 10


async def mix(stdio, remote, hook, numbers):
    for client, agent in ((stdio, "echo"), (remote, "echo"), (stdio, "turn"), (remote, "turn"), (stdio, "calls")):
        await run(client, agent)
    failure = await stdio.call("run_agent", agent="fails", idempotency_key=f"key-{next(numbers)}")
    assert failure["structuredContent"]["status"] == "failed", failure
    slow = (await remote.call("run_agent", agent="slow", wait_seconds=0))["structuredContent"]
    await webhooks.send(hook, itertools.islice(numbers, 2), [])
    assert (await stdio.call("cancel_run", run_id=slow["run_id"]))["structuredContent"]["status"] == "cancelled"


def held(watchbill):
    """Megabytes, descriptors, threads, children and warm connections to models, once the daemon is at rest."""
    watchbill.until(lambda: not any(map(watchbill.call("health.status").get, ("running", "queued"))))
    daemon = psutil.Process(watchbill.pid)
    own, children = urlsplit(watchbill.url).port, daemon.children(recursive=True)
    # Their number follows how many requests happened to overlap, so it has a bound of its own.
    warm = sum(each.laddr.port != own for each in daemon.net_connections("tcp"))
    return megabytes(daemon.pid), daemon.num_fds() - warm, daemon.num_threads(), len(children), warm


async def measure(bench):
    total, numbers, samples = QUICK_RUNS if bench.quick else RUNS, itertools.count(), []

    async def caller(watchbill, key, hook):
        async with bench.assistant(watchbill) as stdio, http(watchbill.url, key) as remote:
            for _ in range(total // (ROUNDS * CALLERS * RUNS_IN_A_MIX)):
                await mix(stdio, remote, hook, numbers)

    with ScriptedModel(record=False) as model:
        model.script("caller", call("crm__read", text="hello"), finish())
        text = model.toml("caller") + Connector(Path(mkdtemp(dir=bench.folder))).toml() + AUTOMATIONS
        with bench.watchbill(text, "slots = 16") as watchbill:
            key, hook = watchbill.start().key(), urlsplit(watchbill.call("webhooks.url", name="hook")["url"])
            for number in range(ROUNDS):
                bench.configure(watchbill, f'{text}edited = {{ command = "echo {number}" }}\n', "slots = 16")
                await asyncio.gather(*(caller(watchbill, key, hook) for _ in range(CALLERS)))
                samples.append(held(watchbill))
            assert watchbill.call("runs.page", limit=1)["runs"][0]["run_id"] == f"r{total}"
            assert " ERROR " not in watchbill.log, watchbill.log
    fifth = ROUNDS // 5
    measures = (("memory", "MB"), ("descriptors", "open"), ("threads", "threads"), ("children", "processes"))
    *series, warm = zip(*samples, strict=True)
    for (name, unit), values in zip(measures, series, strict=True):
        early = max(values[:fifth])
        rule = f"{DRIFT} times {early:,.0f}, the most in the first fifth"
        yield Row(f"After {total:,} mixed runs: {name}", values[-1], unit, DRIFT * early, rule)
    yield Row("The most warm connections to models", max(warm), "open", 2 * CALLERS, "one for each caller and model")

"""A thousand schedules: listing them, and what they cost while none is due."""

import asyncio
from datetime import UTC, datetime
from functools import partial

import psutil

from benchmarks.bench import Row, megabytes

COUNT = 1000


async def idle(bench, pid):
    """Percent of one core and megabytes, the process's children included."""
    processes = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    seconds = 10 if bench.quick else 60
    await asyncio.sleep(1)
    before = sum(sum(process.cpu_times()[:2]) for process in processes)
    await asyncio.sleep(seconds)
    spent = sum(sum(process.cpu_times()[:2]) for process in processes) - before
    return 100 * spent / seconds, sum(megabytes(process.pid) for process in processes)


async def measure(bench):
    await bench.take_floor()
    crons = [f"{n % 60} {(datetime.now(UTC).hour + 12) % 24} * * *" for n in range(COUNT)]
    text = "".join(
        f'[automations.job-{n}]\ndescription = "Checks service {n}."\ncommand = "true"\nexpose = true\n'
        f'schedule = {{ cron = "{cron}", timezone = "UTC" }}\n'
        for n, cron in enumerate(crons)
    )
    with bench.watchbill(text) as watchbill:
        peer_listing = peer_cpu = peer_memory = None
        async with bench.mcp_cron() as peer:
            resting = asyncio.create_task(idle(bench, watchbill.start().pid))
            if peer:
                for n, cron in enumerate(crons):
                    await peer.call("add_task", name=f"job-{n}", command="true", schedule=cron, enabled=True)
                peer_cpu, peer_memory = await idle(bench, peer.process.pid)
                peer_listing = await bench.latency(partial(peer.call, "list_tasks"), 50)
            cpu, memory = await resting
        yield Row(f"Idle with {COUNT:,} schedules, CPU", cpu, "%", 0.1, "fixed", peer_cpu)
        yield Row("The same, memory", memory, "MB", 1.4 * bench.floor.memory, "1.4 of F's", peer_memory)
        async with bench.assistant(watchbill) as client:
            for label, arguments in (("a page", {}), ("a query", {"query": "service 99"})):
                assert (await client.call("list_agents", **arguments))["structuredContent"]["agents"]
                listing = await bench.latency(partial(client.call, "list_agents", **arguments))
                yield Row(
                    f"`list_agents` among {COUNT:,}, {label}", listing, "ms", 4 * bench.floor.call, "4 F", peer_listing
                )

"""Runs that an assistant starts: one at a time, and from many callers."""

from functools import partial

from benchmarks.bench import CALLERS, ECHO, TURN, Row, run, text_of
from benchmarks.clients import NEWEST, VERSION, http

WORKLOADS = (
    ("echo", "`echo`", 3.9, 0.45, "add_task", {"command": "echo hello"}),
    ("turn", "one model turn (`run_only`)", 7, 0.23, "add_ai_task", {"prompt": "Say hello."}),
)


async def peer_latency(bench, tool, definition):
    async def run_task():
        result = text_of(await peer.call("run_task", id=task["id"]))
        assert result["output"] and not result.get("error"), result

    async with bench.mcp_cron() as peer:
        task = text_of(await peer.call(tool, name="task", enabled=True, **definition))
        return await bench.latency(run_task, 30)


async def measure(bench):
    await bench.take_floor()
    with bench.watchbill(ECHO + TURN, f"slots = {CALLERS}") as watchbill:
        key = watchbill.start().key()
        for agent, label, calls, share, tool, definition in WORKLOADS:
            peer = bench.peer and await peer_latency(bench, tool, definition)
            target = (calls * bench.floor.call, f"{calls} F")
            async with bench.assistant(watchbill) as client:
                single = await bench.latency(partial(run, client, agent))
                rate = await bench.rate(partial(run, client, agent))
            yield Row(f"`run_agent` to result, {label}, stdio", single, "ms", *target, peer)
            for version in (NEWEST, VERSION):
                async with http(watchbill.url, key, version) as client:
                    remote = await bench.latency(partial(run, client, agent))
                yield Row(f"The same over HTTP, revision {version}", remote, "ms", *target)
            goal = (share * bench.floor.rate, f"{share} of F's rate")
            yield Row(f"{CALLERS} callers, {label}", rate, "runs/s", *goal, at_least=True)

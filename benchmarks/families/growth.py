"""A long history, a full queue and the most automations, each beside a store that only just fills its pages."""

import itertools
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import urlsplit

from benchmarks.bench import ECHO, Row, run
from benchmarks.clients import http
from benchmarks.families import webhooks
from benchmarks.growing import GROWTH, add_history, editing, side_by_side
from scheduler.config.loading import MAX_AUTOMATIONS
from scheduler.runs import lifecycle
from storage import automations
from storage.runs import Trigger

SAMPLES = 100
PROMPTLY = (2_000, "fixed")
NAMED = f"""
[automations]
busy = {{ command = "true", expose = true }}
rare = {{ command = "true", expose = true, description = "Watches the zeppelin." }}
hidden = {{ command = "true" }}
[automations.held]
command = ["sleep", "3000"]
command_effect = "read"
webhook = {{ signature = "github", secret = "{webhooks.SECRET}" }}
"""
RARE_KEY, BUSY_KEY = "a key for a rare agent", "a key for a busy agent"
KEYS = {"HTTP": None, RARE_KEY: ["echo", "rare"], BUSY_KEY: ["busy", "rare"]}
CALLS = (
    ("stdio", "list_runs", {}),
    ("stdio", "list_runs", {"agent": "busy"}),
    ("stdio", "list_runs", {"agent": "rare"}),
    ("stdio", "list_runs", {"status": "failed"}),
    ("stdio", "list_runs", {"status": "queued"}),
    ("stdio", "list_runs", {"agent": "busy", "status": "cancelled"}),
    ("stdio", "list_runs", {"cursor": "r900"}),
    ("stdio", "get_run", {"run_id": "r1"}),
    ("stdio", "list_agents", {}),
    ("stdio", "list_agents", {"query": "zeppelin"}),
    ("HTTP", "list_runs", {}),
    ("HTTP", "list_agents", {}),
    (RARE_KEY, "list_runs", {}),
    (RARE_KEY, "list_runs", {"status": "succeeded"}),
    (RARE_KEY, "list_agents", {}),
    (BUSY_KEY, "list_runs", {}),
)


@dataclass(frozen=True)
class Size:
    runs: int = 2_000
    queued: int = 50
    automations: int = 100

    def configuration(self, note=""):
        jobs = "".join(
            f'[automations.job-{n}]\ndescription = "Checks service {n}."\ncommand = "true"\nexpose = true\n'
            f'schedule = {{ cron = "{n % 60} 0 29 2 *", timezone = "UTC" }}\n'
            for n in range(self.automations - 5)
        )
        return f'{ECHO}description = "{note}"\n{NAMED}{jobs}'

    def fill(self, watchbill):
        """The runs that are hardest to find: the newest half are not exposed, and those of `rare` are the oldest."""
        owner = f"""CASE WHEN n <= 30 THEN 'rare' WHEN n > {self.runs // 2} THEN 'hidden' WHEN n % 2 THEN 'busy'
            ELSE 'job-' || (n / 2 % 90) END"""
        with editing(watchbill) as tx:
            add_history(tx, self.runs, owner)
            held = automations.require(tx, "held")
            for _ in range(self.queued):
                lifecycle.enqueue(tx, held, lifecycle.Order(Trigger.WEBHOOK, "webhook", input="{}"))


CASES = {
    "A million runs": Size(runs=1_000_000),
    f"{lifecycle.MAX_QUEUED:,} queued": Size(queued=lifecycle.MAX_QUEUED - SAMPLES),  # the deliveries fill it up
    f"{MAX_AUTOMATIONS:,} automations": Size(automations=MAX_AUTOMATIONS),
}


class Site:
    """A daemon on a store of some size, and each way into it."""

    def __init__(self, bench, size, watchbill, clients):
        self.bench, self.size, self.watchbill, self.clients = bench, size, watchbill, clients
        self.hook = urlsplit(watchbill.call("webhooks.url", name="held")["url"])
        self.numbers = itertools.count()

    @classmethod
    @asynccontextmanager
    async def open(cls, bench, size):
        async with AsyncExitStack() as stack:
            watchbill = stack.enter_context(bench.watchbill(size.configuration()))
            watchbill.start().run("echo")
            watchbill.stop()
            size.fill(watchbill)
            clients = {"stdio": await stack.enter_async_context(bench.assistant(watchbill.start()))}
            for way, agents in KEYS.items():
                clients[way] = await stack.enter_async_context(http(watchbill.url, watchbill.key(agents)))
            yield cls(bench, size, watchbill, clients)

    async def deliver(self):
        await webhooks.send(self.hook, [next(self.numbers)], [])

    def restart(self):
        self.watchbill.kill()
        self.watchbill.start()

    def edit(self):
        note = f"Edit {next(self.numbers)}"
        self.bench.configure(self.watchbill, self.size.configuration(note))
        self.watchbill.until(lambda: self.watchbill.call("automations.get", name="echo")["description"] == note)


def call(way, tool, arguments, site):
    return site.clients[way].call(tool, **arguments)


def command(line, site):
    site.watchbill.cli(*line.split())


def workloads():
    """The label, the number of samples, and what to do at a site. Runs come last, since they fill the listings."""
    yield "a signed webhook", SAMPLES, Site.deliver
    for way, tool, arguments in CALLS:
        shown = ", ".join(f"{name}={value}" for name, value in arguments.items())
        yield f"`{tool}({shown})`, {way}", SAMPLES, partial(call, way, tool, arguments)
    for line in ("status", "runs", "runs rare --status failed"):
        yield f"`watchbill {line}`", 11, partial(command, line)
    yield "`run_agent`, stdio", SAMPLES, lambda site: run(site.clients["stdio"], "echo")
    yield "`run_agent`, HTTP", SAMPLES, lambda site: run(site.clients["HTTP"], "echo")


async def rows(bench, few, many):
    async def compare(label, samples, action, target=None):
        base, grown = await side_by_side((few, many), bench.samples(samples), action)
        limit, rule = target or (GROWTH * base, f"{GROWTH} times")
        return Row(label, grown, "ms", limit, f"{rule}; {base:,.{0 if base > 100 else 2}f} ms on a small store")

    for workload in workloads():
        yield await compare(*workload)
    # These go through every automation, so with more of those they can only be held to a person's patience.
    more = many.size.automations > few.size.automations
    yield await compare("`watchbill list`", 5, partial(command, "list"), PROMPTLY if more else None)
    yield await compare("a saved edit is in force", 3, Site.edit, PROMPTLY)
    resumption = (3 * bench.floor.start, "3 times F's start")
    yield await compare("starting after a crash", 3, Site.restart, resumption if more else None)


async def measure(bench):
    await bench.take_floor()
    for case, size in CASES.items():
        async with Site.open(bench, Size()) as few, Site.open(bench, size) as many:
            async for row in rows(bench, few, many):
                yield replace(row, workload=f"{case}: {row.workload}")

"""A scan of 200,000 findings beside one of 20,000, with a webhook that must be answered meanwhile."""

import asyncio
import json
from contextlib import closing
from http.client import HTTPConnection
from operator import methodcaller
from time import perf_counter, sleep
from urllib.parse import urlsplit

from benchmarks.bench import Row
from benchmarks.growing import GROWTH, side_by_side
from server.local import Client

SMALL, LARGE = 20_000, 200_000
NOISE = 1.2
RARE = 5_000
AUTOMATIONS = """
[automations.logs]
command = ["cat", "logs.json"]
scan = { key = "id", detectors = { errors = "item.level == 'error'", rare = "item.line % 5000 == 4999" } }
[automations.nested]
command = ["sh", "-c", "echo '{\\"data\\":'; cat logs.json; echo '}'"]
scan = { items = "data", key = "id" }
[automations.hook]
command = ["true"]
webhook = {}
"""
# The source that is scanned, and the version of its items.
SCANS = {
    "all new": ("logs", 1),
    "unchanged": ("logs", 1),
    "all changed": ("logs", 2),
    "all new, inside one object": ("nested", 2),
}
LISTINGS = {
    "the sources": ("findings.sources", {}),
    "a page": ("findings.page", {"source": "logs"}),
    "a page of a rare detector's": ("findings.page", {"source": "logs", "detector": "rare"}),
}


def print_items(watchbill, lines, version):
    message = "The request timed out while it waited for a database connection. " * 2
    items = ({"id": f"event-{n}", "line": n, "level": "error", "message": message, "v": version} for n in lines)
    (watchbill.folder / "logs.json").write_text(json.dumps(list(items)))


def scan(watchbill, name):
    """The seconds that it took, and the slowest answer to a webhook meanwhile."""
    url, slowest = urlsplit(watchbill.call("webhooks.url", name="hook")["url"]), 0
    with Client(watchbill.config) as daemon, closing(HTTPConnection(url.netloc)) as sender:
        began, run_id = perf_counter(), daemon.call("runs.start", name=name)
        while True:
            # A stall is the sender's to measure, so the run is looked at only now and then.
            for _ in range(5):
                sent = perf_counter()
                sender.request("POST", url.path, "{}")
                assert b'"accepted"' in sender.getresponse().read()
                slowest = max(slowest, perf_counter() - sent)
                sleep(0.01)
            if (run := daemon.call("runs.get", run_id=run_id))["finished_at"]:
                assert run["status"] == "succeeded", run
                return perf_counter() - began, slowest


async def measure(bench):
    with bench.watchbill(AUTOMATIONS) as small, bench.watchbill(AUTOMATIONS) as large:
        sizes = {small.start(): SMALL, large.start(): LARGE}
        for workload, (name, version) in SCANS.items():
            for watchbill, size in sizes.items():
                print_items(watchbill, range(size), version)
            base, _ = await asyncio.to_thread(scan, small, name)
            grown, slowest = await asyncio.to_thread(scan, large, name)
            rule = f"linear from {base:.2f} s for {SMALL:,}, with a fifth for noise"
            yield Row(f"A scan of {LARGE:,} findings, {workload}", grown, "s", NOISE * base * LARGE / SMALL, rule)
            yield Row("The slowest webhook meanwhile", slowest * 1000, "ms", 1000, "a second")
        print_items(small, range(RARE - 1, 21 * RARE, RARE), 1)  # one page, whichever way it is listed
        small.run("logs")
        with Client(small.config) as few, Client(large.config) as many:
            for workload, (method, arguments) in LISTINGS.items():
                base, grown = await side_by_side(
                    (few, many), bench.samples(200), methodcaller("call", method, **arguments)
                )
                yield Row(f"{LARGE:,} findings: {workload}", grown, "ms", GROWTH * base, f"{GROWTH} times one page")

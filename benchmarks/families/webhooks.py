"""A flood of signed deliveries whose runs are worked off meanwhile, and an assistant that runs another automation."""

import asyncio
import hmac
import json
import re
from statistics import median, quantiles
from time import perf_counter
from urllib.parse import urlsplit

from benchmarks.bench import ECHO, Row, run

CONNECTIONS, SECRET = 32, "the-benchmarks-secret"
HOOK = f'[automations.hook]\ncommand = ["true"]\nwebhook = {{ signature = "github", secret = "{SECRET}" }}\n'


def payload():
    """8 kB in the shape of a real one: many short fields, in a few objects."""
    part = {f"field_{n}_url": f"https://example.com/things/{n}" if n % 3 else n for n in range(42)}
    return json.dumps({"action": "opened"} | dict.fromkeys(("issue", "user", "repository", "owner", "sender"), part))


async def send(url, ids, times):
    body = payload().encode()
    signature = hmac.new(SECRET.encode(), body, "sha256").hexdigest()
    head = (
        f"POST {url.path} HTTP/1.1\r\nHost: {url.netloc}\r\nContent-Type: application/json\r\n"
        f"Content-Length: {len(body)}\r\nX-Hub-Signature-256: sha256={signature}\r\n"
        "X-GitHub-Event: issues\r\nX-GitHub-Delivery: "
    ).encode()
    reader, writer = await asyncio.open_connection(url.hostname, url.port)
    for number in ids:
        began = perf_counter()
        writer.write(b"%s%d\r\n\r\n%s" % (head, number, body))
        length = re.search(rb"content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))
        answer = await reader.readexactly(int(length[1]))
        assert b'"accepted"' in answer, answer
        times.append((perf_counter() - began) * 1000)
    writer.close()


async def measure(bench):
    await bench.take_floor()
    count, times, others = bench.samples(15_000), [], []

    async def assist(client):
        while len(times) < count:
            began = perf_counter()
            await run(client, "echo")
            others.append((perf_counter() - began) * 1000)
            await asyncio.sleep(0.05)

    with bench.watchbill(HOOK + ECHO) as watchbill:
        url, ids = urlsplit(watchbill.start().call("webhooks.url", name="hook")["url"]), iter(range(count))
        async with bench.assistant(watchbill) as client:
            assisting, began = asyncio.create_task(assist(client)), perf_counter()
            await asyncio.gather(*(send(url, ids, times) for _ in range(CONNECTIONS)))
            rate = count / (perf_counter() - began)
            await assisting
        assert watchbill.call("webhooks.page", limit=1)["deliveries"][0]["id"] == f"d{count}"
    floor, workload = bench.floor, f"Signed 8 kB webhooks on {CONNECTIONS} connections, stored"
    yield Row(workload, rate, "a second", 1.8 * floor.rate, "1.8 of F's rate", at_least=True)
    yield Row("The same, p99", quantiles(times, n=100)[-1], "ms", 50 * floor.call, "50 F")
    yield Row("`run_agent` on another automation meanwhile", median(others), "ms", 100 * floor.call, "100 F")

"""What Watchbill itself adds to a chat and to each model request."""

import json
from itertools import pairwise
from pathlib import Path
from tempfile import mkdtemp

from benchmarks.bench import Row
from tests.support.connector import Connector
from tests.support.model import ScriptedModel, call, finish

PROMPT = "Read twice."
AUTOMATIONS = f"""
[automations.reader]
prompt = "{PROMPT}"
model = "reader"
tools = ["crm.read"]

[automations.empty]
command = ["true"]
prompt = "Sum it up."
model = "unasked"
"""


def size(value):
    return len(json.dumps(value, separators=(",", ":"), ensure_ascii=False))


def catalogue(client):
    return size([{key: tool[key] for key in ("name", "description", "inputSchema")} for tool in client.tools])


def extends(earlier, later):
    same_start = (earlier.instructions, earlier.tools) == (later.instructions, later.tools)
    return same_start and later.messages[: len(earlier.messages)] == earlier.messages


async def measure(bench):
    async with bench.mcp_cron() as peer:
        peer_size = peer and catalogue(peer)
    connector = Connector(Path(mkdtemp(dir=bench.folder))).toml()
    with (
        ScriptedModel() as model,
        bench.watchbill(
            model.toml("reader", "anthropic") + model.toml("unasked") + connector + AUTOMATIONS
        ) as watchbill,
    ):
        model.script("reader", call("crm__read", text="one"), call("crm__read", text="two"), finish())
        async with bench.assistant(watchbill.start()) as client:
            yield Row("Tool names, descriptions and schemas", catalogue(client), "characters", 4400, "fixed", peer_size)
        assert [watchbill.run(name)["outcome"] for name in ("reader", "empty")] == ["done", "nothing_found"]
        requests = model.requests("reader")
        finishing = next(tool for tool in requests[0].body["tools"] if tool["name"] == "finish")
        own = len(requests[0].instructions) - len(PROMPT) + size(finishing)
        yield Row("Own instructions and `finish`, in each request", own, "characters", 2400, "fixed")
        changed = sum(not extends(*pair) for pair in pairwise(requests))
        yield Row("Requests that alter the one before", changed, "requests", 0, "none")
        yield Row(
            "Requests without caching", sum("cache_control" not in r.raw for r in requests), "requests", 0, "none"
        )
        yield Row("Model calls for an empty trigger", len(model.requests("unasked")), "requests", 0, "none")

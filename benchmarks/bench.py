"""What every family is given: the floor's figures, the servers, and ways to take samples."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from time import perf_counter

import psutil

from benchmarks.clients import stdio
from tests.support.instance import PROGRAM, ROOT, Watchbill
from tests.support.model import model_toml

CALLERS = 16
ECHO = '[automations.echo]\ncommand = ["echo", "hello"]\nexpose = true\noverlap = true\n'
TURN = (
    '[automations.turn]\nprompt = "Say hello."\nmodel = "instant"\nmode = "run_only"\nexpose = true\noverlap = true\n'
)


@dataclass(frozen=True)
class Row:
    workload: str
    value: float
    unit: str
    target: float | None  # None when it depends on a baseline that is missing
    rule: str  # where the target comes from
    peer: float | str | None = None
    at_least: bool = False

    def __str__(self):
        met = "unknown"
        if self.target is not None:
            met = "yes" if (self.value >= self.target if self.at_least else self.value <= self.target) else "**no**"
        target = f"{'≥' if self.at_least else '≤'} {self._shown(self.target)} ({self.rule})"
        return f"| {self.workload} | {self._shown(self.value)} | {self._shown(self.peer)} | {target} | {met} |"

    def _shown(self, value):
        if value is None or isinstance(value, str):
            return value or "-"
        return f"{value:,.{0 if value >= 100 or isinstance(value, int) else 2}f} {self.unit}"


@dataclass(frozen=True)
class Floor:
    """F: an SDK server whose tool does nothing."""

    start: float  # ms
    call: float  # ms
    rate: float  # calls a second
    memory: float  # MB


def megabytes(pid):
    return psutil.Process(pid).memory_info().rss / 1e6


def text_of(result):
    return json.loads(result["content"][0]["text"])


async def run(client, agent):
    """Only a run that succeeded is a sample."""
    result = (await client.call("run_agent", agent=agent))["structuredContent"]
    assert result["status"] == "succeeded", result


class Bench:
    def __init__(self, folder, quick, model_url):
        self.folder, self.quick, self.model_url = folder, quick, model_url
        self.peer = next(ROOT.glob(".peers/mcp-cron/node_modules/mcp-cron-*/bin/mcp-cron"), None)

    @classmethod
    @asynccontextmanager
    async def open(cls, folder, quick):
        command, pipe = [sys.executable, "-m", "tests.support.model"], subprocess.PIPE
        with subprocess.Popen(command, cwd=ROOT, env={}, stdin=pipe, stdout=pipe, text=True) as model:
            yield cls(folder, quick, model.stdout.readline().strip())

    async def take_floor(self):
        """A machine's speed drifts, so a family whose targets rest on `floor` takes it afresh."""
        start = await self.start_time(self.floor_server)
        async with self.floor_server() as client:
            memory = megabytes(client.process.pid)
            call = await self.latency(lambda: client.call("nothing"))
            self.floor = Floor(start, call, await self.rate(lambda: client.call("nothing")), memory)

    def environment(self):
        return {"PATH": os.environ["PATH"], "HOME": tempfile.mkdtemp(dir=self.folder)}

    def floor_server(self):
        return stdio([sys.executable, "-P", str(ROOT / "benchmarks/floor.py")], self.environment())

    def mcp_cron(self):
        """Yields None if it is not installed."""
        if self.peer is None:
            return nullcontext()
        environment = self.environment() | {"OPENAI_API_KEY": "unused"}
        Path(environment["HOME"], "servers.json").write_text('{"mcpServers": {}}')
        options = "--transport stdio --db-path ./results.db --log-file log --mcp-config-path servers.json"
        model = f"--poll-interval 50ms --ai-model instant --ai-base-url {self.model_url}/v1"
        return stdio([self.peer, *options.split(), *model.split()], environment)

    @contextmanager
    def watchbill(self, text, server=""):
        """Configured, with the model `instant`, and not yet started."""
        with Watchbill(Path(tempfile.mkdtemp(dir=self.folder))) as instance:
            yield self.configure(instance, text, server)

    def configure(self, watchbill, text, server=""):
        return watchbill.configure(model_toml(self.model_url, "instant") + text, server)

    def assistant(self, watchbill):
        return stdio([PROGRAM, "stdio"], watchbill.environment)

    def samples(self, full):
        return max(3, full // 5) if self.quick else full

    async def start_time(self, opening, between=lambda: None):
        times = []
        for _ in range(self.samples(11)):
            began = perf_counter()
            async with opening():
                times.append(perf_counter() - began)
            between()
        return median(times) * 1000

    async def latency(self, action, count=300):
        times = []
        for _ in range(self.samples(count) + 2):
            began = perf_counter()
            await action()
            times.append(perf_counter() - began)
        return median(times[2:]) * 1000

    async def rate(self, action):
        async def caller():
            for _ in range(each):
                await action()

        each, began = self.samples(100), perf_counter()
        await asyncio.gather(*(caller() for _ in range(CALLERS)))
        return CALLERS * each / (perf_counter() - began)

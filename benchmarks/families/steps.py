"""The daemon's processor time for a late step of a long run, beside an early step and the longer history's cost."""

import time
from pathlib import Path
from statistics import mean
from tempfile import mkdtemp

import psutil

from benchmarks.bench import Row
from benchmarks.growing import GROWTH
from scheduler.agent.models import Models
from scheduler.config.loading import load
from scheduler.processes import Processes
from tests.support.connector import Connector
from tests.support.model import ScriptedModel, call, finish

STEPS = 200
SPAN = 20  # steps, since the system counts processor time in ticks that are longer than one
RESULT = "A line of what the tool has found. " * 4
LONG = f"""
[automations.long]
prompt = "Look at everything."
model = "long"
tools = "crm.read"
budget = {{ steps = {STEPS + 10} }}
"""


def early_and_late(clocks):
    """Milliseconds a step, from the clock's reading at each step of each run."""
    return [mean(1000 * (run[at + SPAN] - run[at]) / SPAN for run in clocks) for at in (1, STEPS - SPAN)]


async def sending(watchbill, runs):
    """The same requests, with no run around them."""
    loaded, clocks = load(watchbill.config), []
    async with Processes.open(None) as processes, Models.open(processes, watchbill.data_dir) as models:
        link = await models.connect(loaded.settings.model("long"), loaded.environment)
        for _ in range(runs):
            conversation = link.converse("Look at everything.", ())
            conversation.say("Begin.")
            clocks.append([])
            for _ in range(STEPS + 1):
                (made,) = (await conversation.ask(1000, 60)).calls
                clocks[-1].append(time.thread_time())
                conversation.answer(made.id, made.name, RESULT)
    return early_and_late(clocks)


async def measure(bench):
    runs, clocks = bench.samples(5), []

    def turn(request):
        clocks[-1].append(sum(daemon.cpu_times()[:2]))
        return call("crm__read", text=RESULT) if request.turn < STEPS else finish()

    with ScriptedModel(record=False) as model:
        model.script("long", turn)
        with bench.watchbill(
            model.toml("long") + Connector(Path(mkdtemp(dir=bench.folder))).toml() + LONG
        ) as watchbill:
            daemon = psutil.Process(watchbill.start().pid)
            for _ in range(runs):
                clocks.append([])
                assert watchbill.run("long")["status"] == "succeeded"
            early, late = early_and_late(clocks)
            short, long = await sending(watchbill, runs)
    rule = f"{GROWTH} times {early:.2f} ms for an early step, and {long - short:.2f} ms to send the longer history"
    yield Row(f"Processor time for a run's {STEPS}th step", late, "ms", GROWTH * early + long - short, rule)

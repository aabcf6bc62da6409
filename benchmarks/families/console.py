"""Every page of the console with a million runs of history, against the same with a history that just fills it."""

import tempfile
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from benchmarks.bench import Row
from benchmarks.growing import GROWTH, add_history, editing, side_by_side
from tests.support import showcase
from tests.support.connector import Connector
from tests.support.instance import Watchbill
from tests.support.model import ScriptedModel

SMALL, LARGE = 2_000, 1_000_000
JOBS = 100
MORE = "".join(
    f'[automations.job-{n}]\ncommand = "true"\nschedule = {{ cron = "{n % 60} 0 29 2 *", timezone = "UTC" }}\n'
    for n in range(JOBS)
)
OWNER = f"IIF(n % 2, 'renewal-risk', 'job-' || (n / 2 % {JOBS}))"  # half of the runs are one automation's


def load(page, person):
    person.get(page).raise_for_status()


async def measure(bench):
    await bench.take_floor()
    with ExitStack() as stack:
        model, people = stack.enter_context(ScriptedModel()), []
        for size in (SMALL, LARGE):
            folder = Path(tempfile.mkdtemp(dir=bench.folder))
            watchbill = showcase.configure(stack.enter_context(Watchbill(folder)), model, Connector(folder), MORE)
            pages = showcase.work(watchbill.start())
            watchbill.stop()
            with editing(watchbill) as tx:
                add_history(tx, size, OWNER)
            people.append(stack.enter_context(closing(showcase.Person(watchbill.start()))))
        pages += ["/runs?status=failed", "/runs?status=cancelled&automation=renewal-risk", "/automations/backup/edit"]
        growth = {}
        for page in pages:
            base, grown = await side_by_side(people, bench.samples(100), partial(load, page))
            growth[page] = grown / base
            yield Row(f"`{page}` with {LARGE:,} runs", grown, "ms", 50 * bench.floor.call, "50 F")
        page = max(growth, key=growth.get)
        yield Row(f"The page that slows most from {SMALL:,} runs, `{page}`", growth[page], "times", GROWTH, "fixed")

"""Every page of the console with a million runs of history, against the same with a history that just fills it."""

import sqlite3
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from time import perf_counter

from benchmarks.bench import Row
from storage.sqlite import FILE_NAME
from tests.support import showcase
from tests.support.connector import Connector
from tests.support.instance import Watchbill
from tests.support.model import ScriptedModel

SMALL, LARGE = 2_000, 1_000_000
JOBS = 100
GROWTH = 1.5
MORE = "".join(
    f'[automations.job-{n}]\ncommand = "true"\nschedule = {{ cron = "{n % 60} 0 29 2 *", timezone = "UTC" }}\n'
    for n in range(JOBS)
)
# Half of the runs are one automation's, and one in seven failed.
HISTORY = f"""
WITH RECURSIVE counter (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < ?)
INSERT INTO runs (automation, definition, trigger, started_by, dry_run, priority, status, outcome,
    created_at, started_at, finished_at, steps, usd)
SELECT IIF(n % 2, 'renewal-risk', 'job-' || (n / 2 % {JOBS})), definition, 'schedule', 'schedule', 0, 2,
    IIF(n % 7, 'succeeded', 'failed'), IIF(n % 7, 'done', 'failed'),
    created_at, created_at, created_at + n % 40, 3, 0.02
FROM counter, runs WHERE id = 1
"""


def fill(watchbill, size):
    with closing(sqlite3.connect(watchbill.data_dir / FILE_NAME)) as connection, connection:
        connection.execute("PRAGMA cache_size = -200000")
        connection.execute(HISTORY, [size])
        connection.execute("UPDATE automations SET last_run = (SELECT MAX(id) FROM runs WHERE automation = name)")


def side_by_side(people, page, samples):
    """In turns, so that a noisy moment costs both alike."""
    times = [[] for _ in people]
    for _ in range(samples):
        for person, taken in zip(people, times, strict=True):
            began = perf_counter()
            person.get(page).raise_for_status()
            taken.append(perf_counter() - began)
    return [median(taken) * 1000 for taken in times]


async def measure(bench):
    with ExitStack() as stack:
        model, people = stack.enter_context(ScriptedModel()), []
        for size in (SMALL, LARGE):
            folder = Path(tempfile.mkdtemp(dir=bench.folder))
            watchbill = showcase.configure(stack.enter_context(Watchbill(folder)), model, Connector(folder), MORE)
            pages = showcase.work(watchbill.start())
            watchbill.stop()
            fill(watchbill, size)
            people.append(stack.enter_context(closing(showcase.Person(watchbill.start()))))
        pages += ["/runs?status=failed", "/runs?status=cancelled&automation=renewal-risk", "/automations/backup/edit"]
        growth = {}
        for page in pages:
            base, grown = side_by_side(people, page, bench.samples(100))
            growth[page] = grown / base
            yield Row(f"`{page}` with {LARGE:,} runs", grown, "ms", 50 * bench.floor.call, "50 F")
        page = max(growth, key=growth.get)
        yield Row(f"The page that slows most from {SMALL:,} runs, `{page}`", growth[page], "times", GROWTH, "fixed")

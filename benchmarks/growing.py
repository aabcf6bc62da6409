"""What the rows about growth share: filling a store quickly, and timing it beside a small one."""

import sqlite3
from contextlib import closing, contextmanager
from inspect import isawaitable
from statistics import median
from time import perf_counter, time

from storage.database import Tx
from storage.sqlite import FILE_NAME

GROWTH = 1.5
HISTORY = """
WITH RECURSIVE counter (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < ?)
INSERT INTO runs (automation, definition, trigger, started_by, dry_run, priority, status, outcome,
    created_at, started_at, finished_at, steps, usd)
SELECT {owner}, definition, 'schedule', 'schedule', 0, 2, IIF(n % 7, 'succeeded', 'failed'),
    IIF(n % 7, 'done', 'failed'), created_at, created_at, created_at + n % 40, 3, 0.02
FROM counter, runs WHERE id = 1
"""


@contextmanager
def editing(watchbill):
    """One transaction on the store, while no daemon has it."""
    with closing(sqlite3.connect(watchbill.data_dir / FILE_NAME)) as connection, connection:
        connection.execute("PRAGMA cache_size = -200000")
        yield Tx(connection, time())


def add_history(tx, size, owner):
    """Copies of the first run, of which one in seven failed. `owner` is the SQL for the automation of run `n`."""
    tx.run(HISTORY.format(owner=owner), size)
    tx.run("UPDATE automations SET last_run = (SELECT MAX(id) FROM runs WHERE automation = name)")


async def side_by_side(subjects, samples, action):
    """The median milliseconds of `action` on each subject. In turns, so that a noisy moment costs all alike."""
    times = [[] for _ in subjects]
    for _ in range(samples):
        for subject, taken in zip(subjects, times, strict=True):
            began = perf_counter()
            if isawaitable(result := action(subject)):
                await result
            taken.append(perf_counter() - began)
    return [median(taken) * 1000 for taken in times]

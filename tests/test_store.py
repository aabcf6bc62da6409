import asyncio
import sqlite3
from contextlib import closing

import pytest

from scheduler.service import health
from scheduler.service.caller import OWNER
from storage import spend
from storage.database import StoreError
from storage.sqlite import Sqlite
from tests.support.waiting import eventually

FILE = '[automations.job]\ncommand = "true"'


def tokens(tx):
    return spend.lately(tx, "job").tokens


def add(tx, count, then_fail=False):
    spend.add(tx, "job", count, 0.0)
    tx.signal(f"added {count}")
    if then_fail:
        raise LookupError


async def test_an_operation_that_fails_is_undone_alone_and_wakes_nobody(cores):
    async with cores.open(FILE) as core:
        store = core.store
        with store.signals.watch("added 1") as good, store.signals.watch("added 10") as bad:
            writes = (store.write(add, 1), store.write(add, 10, then_fail=True), store.write(add, 100))
            results = await asyncio.gather(*writes, return_exceptions=True)
        assert [type(each) for each in results] == [type(None), LookupError, type(None)]
        assert (await store.read(tokens), good.is_set(), bad.is_set()) == (101, True, False)


async def test_writes_that_wait_together_share_one_commit_and_its_follower(cores):
    async with cores.open(FILE) as core:
        seen = []
        with core.store.follow("added 1", tokens, seen.append):
            await asyncio.gather(*(core.store.write(add, 1) for _ in range(50)))
            await core.store.write(add, 2)
        assert seen == [50]


async def test_a_write_is_made_even_if_its_caller_is_cancelled(cores):
    async with cores.open(FILE) as core:
        write = asyncio.create_task(core.store.write(add, 7))
        await asyncio.sleep(0)
        write.cancel()
    async with cores.open() as core:
        assert await core.store.read(tokens) == 7


async def test_commits_are_synced_to_the_disk(tmp_path):
    async with Sqlite.open(tmp_path / "db") as database:
        level = await database.write(lambda connection: connection.execute("PRAGMA synchronous", ()).fetchall(), set())
    assert level == [(2,)]


async def test_a_database_from_a_newer_release_is_refused_and_left_alone(tmp_path):
    async with Sqlite.open(tmp_path / "db"):
        pass
    with closing(sqlite3.connect(tmp_path / "db")) as connection, connection:
        connection.execute("INSERT INTO migrations VALUES (99)")
    before = (tmp_path / "db").read_bytes()
    with pytest.raises(StoreError, match=r"format 99.*Upgrade"):
        async with Sqlite.open(tmp_path / "db"):
            pass
    assert (tmp_path / "db").read_bytes() == before


async def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "db").write_text("This is not a database. " * 100)
    with pytest.raises(StoreError, match=r"Cannot open .*db.*restore"):
        async with Sqlite.open(tmp_path / "db"):
            pass


async def test_the_instance_is_healthy_again_once_the_store_is_though_nothing_else_is_written(cores):
    def outage(tx):
        raise core.store.database.outages[0]("The disk is full.")

    async with cores.open(FILE) as core:
        await eventually(lambda: len(cores.clock.alarms) >= 3)
        with pytest.raises(StoreError):
            await core.store.write(outage)
        assert await health.stalled(core, OWNER) is None
        assert (await health.status(core, OWNER)).problems == []

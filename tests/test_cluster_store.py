"""What is particular to PostgreSQL: its lock, its wake-ups, its outages, moving there, and mistakes in its set-up."""

import asyncio
import json
import subprocess
import sys
import threading
import time
from contextlib import asynccontextmanager

import httpx2
import pytest

from scheduler.runs import admission, lifecycle, placement
from scheduler.runs.placement import Miss, Ticket
from storage import automations, definitions, runs, session
from storage.database import StoreError
from storage.postgres import Postgres
from storage.store import Store
from tests.support.cores import Cores
from tests.support.crews import items, scan, source
from tests.support.instance import ROOT
from tests.support.running import look, verdict
from tests.support.servers import Cable, TemporalServer, free_port
from tests.support.waiting import PATIENCE, eventually

FILE = """
[automations.hook]
command = ["cat"]
mode = "create_issue"
expose = true
[automations.hook.webhook]
[automations.careful]
command = ["echo", "made"]
approve = ["command"]
[automations.follower]
command = ["cat"]
after = "logs"
mode = "run_only"
""" + source(keys='mode = "run_only"')


@asynccontextmanager
async def store_at(url):
    async with Postgres.open(url) as database:
        yield Store(database, time.time, database.signals)


@pytest.fixture
def database(postgres):
    return postgres.create_database()


@pytest.fixture
async def pair(postgres, database):
    async with store_at(postgres.url(database)) as one, store_at(postgres.url(database)) as other:
        yield one, other


async def test_writers_in_different_processes_never_overlap(pair):
    def add_one(tx):
        definitions.put(tx, str(tx.value("SELECT COUNT(*) FROM definitions")))

    async def count_up(store):
        for _ in range(50):
            await store.write(add_one)

    await asyncio.gather(*map(count_up, pair))

    assert await pair[0].read(lambda tx: tx.value("SELECT COUNT(*) FROM definitions")) == 100


async def test_a_commit_wakes_watchers_in_another_process_however_many_topics_it_has(pair):
    topics = [runs.status_topic(number) for number in range(10**15, 10**15 + 2_000)]
    with pair[1].signals.watch(topics[0]) as first, pair[1].signals.watch(topics[-1]) as last:
        await pair[0].write(lambda tx: [tx.signal(topic) for topic in topics])

        await eventually(lambda: first.is_set() and last.is_set())


async def test_after_a_lost_connection_work_goes_on_and_every_watcher_wakes_but_no_run_is_cancelled(
    pair, postgres, database
):
    store = pair[0]
    await store.read(definitions.settings)
    with store.signals.watch("anything") as woken, store.signals.watch(runs.cancel_topic(1)) as cancelled:
        postgres.sql(f"SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE datname = '{database}'")

        assert await store.read(definitions.body, await store.write(definitions.put, "kept")) == "kept"
        await eventually(woken.is_set)
        assert not cancelled.is_set()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(session, "SETTINGS", session.SETTINGS.replace("'5s'", "'2s'"))


async def test_a_writer_that_freezes_loses_the_lock_and_commits_nothing(impatient, pair):
    holding, thaw = threading.Event(), threading.Event()

    def freeze(tx):
        definitions.put(tx, "frozen")
        holding.set()
        thaw.wait(PATIENCE)

    frozen = asyncio.create_task(pair[0].write(freeze))
    await eventually(holding.is_set)
    await pair[1].write(definitions.put, "awake")
    thaw.set()

    with pytest.raises(StoreError):
        await frozen
    assert await pair[0].read(lambda tx: tx.all("SELECT body FROM definitions")) == [("awake",)]


async def test_a_server_that_falls_silent_is_an_error_and_not_a_wait(postgres, database, monkeypatch):
    monkeypatch.setattr("storage.postgres.PATIENCE", 0.5)
    with Cable(postgres.port) as cable:
        async with store_at(postgres.url(database, cable.port)) as store:
            with pytest.raises(StoreError, match="PostgreSQL"):
                await store.write(lambda tx: (cable.plugged.clear(), definitions.put(tx, "lost")))
            cable.plugged.set()


async def test_findings_cost_no_more_each_for_being_news_to_the_planner(cores, postgres, database):
    many = 3_000
    text = source() + '[automations.follower]\ncommand = ["true"]\nafter = "logs"\nbatch = 1000\n'
    async with Cores(cores.folder, postgres.url(database)).open(text) as core:
        await scan(core, items("a"))
        postgres.sql("ANALYZE", database)
        for printed in (items(*range(many)), items(*range(many)), items("a")):
            await scan(core, printed)

    # A session reports its counts as it ends.
    await eventually(lambda: not postgres.sql(f"SELECT 1 FROM pg_stat_activity WHERE datname = '{database}'"))
    counts = "SELECT SUM(pg_stat_get_tuples_returned(oid)) FROM pg_class WHERE relname ~ '^(findings|handled)'"
    assert postgres.sql(counts, database)[0][0] < 50 * many


async def test_texts_keep_their_marks_and_their_order_whatever_the_databases_locale(postgres):
    database = postgres.create_database("TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'")
    async with store_at(postgres.url(database)) as store:
        for text in ("a", "B", "100% ?", "$1"):
            await store.write(definitions.put, text)

        found = await store.read(
            lambda tx: tx.all("SELECT body || '?%' FROM definitions WHERE body <> ? ORDER BY body", "\0")
        )

    assert found == [("$1?%",), ("100% ??%",), ("B?%",), ("a?%",)]


async def test_a_database_that_cannot_hold_every_text_is_refused(postgres):
    with pytest.raises(StoreError, match="encoding is LATIN1"):
        async with store_at(postgres.url(postgres.create_database("TEMPLATE template0 ENCODING 'LATIN1'"))):
            pass


async def test_a_run_whose_offer_a_vanished_worker_swallowed_has_not_begun_and_so_does_not_wait_for_ever(cores):
    def offer_twice(tx):
        order = lifecycle.Order(runs.Trigger.MANUAL, "owner", caller="owner")
        lifecycle.enqueue(tx, automations.require(tx, "hook"), order)
        for miss in (Miss.DROPPED, Miss.UNTAKEN):
            [job] = admission.admit(tx).jobs
            placement.settle(tx, Ticket.of(job.run), "default", miss)

    async with cores.open(FILE) as core:
        await core.store.write(offer_twice)
        assert verdict(await look(core, "r1")) == ("failed", "failed", "runtime_offline")


def test_one_command_moves_a_store_whole_and_work_goes_on_where_it_was(watchbill, postgres, database):
    watchbill.configure(FILE).start()
    path = watchbill.call("webhooks.url", name="hook")["url"].removeprefix(watchbill.url)

    def deliver(key):
        answer = httpx2.post(watchbill.url + path, json={"é": key}, headers={"Idempotency-Key": key}, trust_env=False)
        return answer.json()

    done, waiting, key = watchbill.wait(deliver("1")["run_id"]), watchbill.run("careful"), watchbill.key()
    (watchbill.folder / "logs.json").write_text(json.dumps(items("a")))
    watchbill.run("logs")
    assert "logs/a" in watchbill.wait("r4")["output"]
    remembered = watchbill.call("memory.add", text="Be careful.")
    with TemporalServer() as temporal:
        watchbill.configure(FILE, f'database_url = "{postgres.url(database)}"\ntemporal.address = "{temporal.address}"')
        watchbill.until(lambda: "restarted" in str(watchbill.call("health.status")["problems"]))
        assert "Nothing was moved" in watchbill.cli("move-to-postgres", status=2).stderr
        watchbill.stop()
        assert "move-to-postgres" in watchbill.cli("serve", status=2).stderr

        moved = watchbill.json("move-to-postgres")

        watchbill.start()
        assert (moved["rows"]["runs"], moved["rows"]["issues"]) == (4, 1)
        assert watchbill.call("memory.page")["entries"] == [remembered]
        assert [each["open"] for each in watchbill.call("findings.sources")] == [1]
        (watchbill.folder / "logs.json").write_text(json.dumps(items("a", "b")))
        watchbill.run("logs")
        assert json.loads(watchbill.wait("r6")["output"])["finding"] == "logs/b"
        assert watchbill.wait(done["run_id"])["steps"] == done["steps"]
        assert deliver("1") == {"status": "duplicate", "run_id": done["run_id"]}
        assert watchbill.wait(deliver("2")["run_id"])["issue"] != done["issue"]
        watchbill.call("approvals.decide", run_ids=[waiting["run_id"]], approve=True)
        assert watchbill.wait(waiting["run_id"])["output"].strip() == "made"
        bearer = {"Authorization": f"Bearer {key}"}
        assert httpx2.get(f"{watchbill.url}/metrics", headers=bearer, trust_env=False).status_code == 200
        watchbill.stop()

    (watchbill.data_dir / "moved-to-postgres.db").rename(watchbill.data_dir / "watchbill.db")
    assert "holds Watchbill's data already" in watchbill.cli("move-to-postgres", status=2).stderr


@pytest.mark.parametrize(
    ("command", "url", "named"),
    [
        ("serve", "mysql://me:hunter2hunter2@127.0.0.1/db", "not a PostgreSQL URL"),
        ("worker", "postgresql://me:hunter2hunter2@127.0.0.1:{closed}/db", "Cannot connect to PostgreSQL"),
        ("serve", "{good}", "Cannot connect to Temporal at 127.0.0.1:"),
        ("worker", "${{UNSET_URL}}", "UNSET_URL is not set"),
    ],
)
def test_what_is_wrong_is_named_at_the_start_without_the_password(watchbill, postgres, database, command, url, named):
    closed = free_port()
    url = url.format(closed=closed, good=postgres.url(database))
    watchbill.configure(FILE, f'database_url = "{url}"\ntemporal.address = "127.0.0.1:{closed}"')

    said = watchbill.cli(command, status=2).stderr

    assert named in said and "hunter2" not in said and "Traceback" not in said


def without_the_extra(watchbill, code):
    hide = "import sys; sys.modules.update(psycopg=None, temporalio=None)"
    command = [sys.executable, "-c", f"{hide}\n{code}"]
    return subprocess.run(command, env=watchbill.environment, cwd=ROOT, capture_output=True, text=True)


def test_a_missing_extra_is_named(watchbill):
    watchbill.configure(FILE, 'database_url = "postgresql://127.0.0.1:1/db"')

    refused = without_the_extra(watchbill, "from server.main import main; sys.argv[1:] = ['serve']; sys.exit(main())")

    assert refused.returncode == 2 and "watchbill[cluster]" in refused.stderr


def test_one_machine_imports_nothing_of_the_cluster(watchbill):
    watchbill.configure(FILE).start(env={"PYTHONPROFILEIMPORTTIME": "1"})
    watchbill.run("hook")

    imported = (watchbill.folder / "serve.out").read_text()

    assert "storage.sqlite" in imported
    assert not [name for name in ("psycopg", "temporalio", "storage.postgres", "service.cluster") if name in imported]

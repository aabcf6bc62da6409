"""Fixtures for every test, and the rules of the suite: a time limit for each test, and no skips where none may be."""

import faulthandler
import os
import signal
import socket
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests.support.connector import Connector
from tests.support.cores import Cores
from tests.support.instance import Watchbill
from tests.support.model import ScriptedModel
from tests.support.servers import PostgresServer

TIME_LIMIT = 120.0
ON_BOTH_DATABASES = ("test_store", "test_queue", "test_schedules")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture
def watchbill(tmp_path_factory):
    with Watchbill(tmp_path_factory.mktemp("watchbill")) as instance:
        yield instance
        print(instance.log)  # shown when the test has failed


@pytest.fixture(scope="module")
def shared_watchbill(tmp_path_factory):
    with Watchbill(tmp_path_factory.mktemp("watchbill")) as instance:
        yield instance
        print(instance.log)  # shown when the test has failed


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="run only the in-process tests, all on PostgreSQL")


def pytest_generate_tests(metafunc):
    if "database_url" in metafunc.fixturenames:
        if metafunc.config.getoption("postgres"):
            metafunc.parametrize("database_url", ["postgres"], indirect=True)
        elif metafunc.definition.path.name.startswith(ON_BOTH_DATABASES):
            metafunc.parametrize("database_url", ["sqlite", "postgres"], indirect=True)


def pytest_collection_modifyitems(config, items):
    if config.getoption("postgres"):
        items[:] = [
            each for each in items if "database_url" in each.fixturenames and not each.get_closest_marker("sqlite")
        ]


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def database_url(request):
    """None stands for SQLite."""
    if getattr(request, "param", "sqlite") == "sqlite":
        yield None
        return
    server = request.getfixturevalue("postgres")
    name = server.create_database()
    yield server.url(name)
    server.sql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def cores(tmp_path_factory, monkeypatch, database_url):
    """The core reads keys from this process's environment, so the developer's own are taken out of it."""
    folder = tmp_path_factory.mktemp("core")
    for name in os.environ.keys() - {"PATH", "TMPDIR", "PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("LANG", "C.UTF-8")
    return Cores(folder, database_url)


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
def provider():
    """A scripted model that no other test has asked."""
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
def nowhere():
    """A base_url, as TOML, at which connections are refused."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f'"http://127.0.0.1:{closed.getsockname()[1]}/v1"'


@pytest.fixture
def connector(tmp_path_factory):
    return Connector(tmp_path_factory.mktemp("connector"))


@pytest.fixture(scope="module")
def shared_connector(tmp_path_factory):
    return Connector(tmp_path_factory.mktemp("connector"))


def _out_of_time(signal_number, frame):
    faulthandler.dump_traceback(sys.__stderr__)
    pytest.fail(f"The test was still running after {TIME_LIMIT:.0f} seconds.")


@pytest.hookimpl(wrapper=True)
def _limit_time():
    signal.signal(signal.SIGALRM, _out_of_time)
    signal.setitimer(signal.ITIMER_REAL, TIME_LIMIT, 10)  # again and again, since cleaning up may hang too
    try:
        return (yield)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


pytest_runtest_setup = pytest_runtest_call = pytest_runtest_teardown = _limit_time

NO_SKIPS = os.environ.get("WATCHBILL_NO_SKIPS") == "1"


@pytest.hookimpl(wrapper=True)
def _refuse_skips():
    report = yield
    if NO_SKIPS and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"WATCHBILL_NO_SKIPS is set. {report.longrepr[2]}"
    return report


pytest_runtest_makereport = pytest_make_collect_report = _refuse_skips

"""Backing up a running instance, and putting the backup back."""

import shutil
import sqlite3
import stat
from contextlib import closing

import pytest

from tests.support.terminal import Terminal

CONFIG = """
[automations.echo]
command = "cat"
[automations.asks]
command = "true"
approve = "command"
"""


@pytest.fixture(scope="module")
def running(shared_watchbill):
    shared_watchbill.configure(CONFIG).start().run("echo", context="before")
    shared_watchbill.run("asks")
    return Terminal(shared_watchbill)


@pytest.fixture(scope="module")
def backup(running):
    file = running.watchbill.folder / "good?.db"
    running("backup", file)
    return file


@pytest.fixture
def cli(watchbill):
    return Terminal(watchbill.configure(CONFIG))


def test_a_backup_is_one_private_file(running, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written = running.json("backup", "copy.db")
    (file,) = tmp_path.iterdir()
    assert written == {"file": str(file), "bytes": file.stat().st_size}
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_a_file_is_replaced_only_when_that_is_asked_for(running, tmp_path):
    file = tmp_path / "copy.db"
    file.write_text("mine")
    assert "--force" in running("backup", file, status=2).stderr
    assert file.read_text() == "mine"
    running("backup", file, "--force")
    assert file.read_bytes().startswith(b"SQLite")
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("config.state/watchbill.db", "belongs to this instance"),
        ("config.toml", "belongs to this instance"),
        ("home", "is a folder"),
        ("nowhere/copy.db", "Cannot write in"),
    ],
)
def test_a_backup_refuses_a_wrong_place_even_when_forced(running, target, cause):
    assert cause in running("backup", running.watchbill.folder / target, "--force", status=2).stderr


def test_restore_is_refused_while_the_daemon_runs(running, backup):
    assert "watchbill stop" in running("restore", backup, status=2).stderr


def test_restore_brings_back_the_backups_runs_and_keeps_those_it_replaces(cli, watchbill, backup):
    watchbill.start()
    for _ in range(3):
        watchbill.run("echo", context="later")
    watchbill.kill()  # which leaves those runs in the database's log

    assert "1 unfinished run" in cli("restore", backup).stderr
    assert [run["agent"] for run in cli.json("runs")] == ["asks", "echo"]
    assert cli.json("show", "r1")["output"] == "before"

    cli("stop")
    (kept,) = watchbill.data_dir.glob("replaced-*.db")
    assert cli.json("restore", kept)["runs"] == 3


def test_restore_works_on_a_new_machine(cli, watchbill, backup):
    assert cli.json("restore", backup) == {"runs": 2, "unfinished": 1, "replaced": None}
    assert stat.S_IMODE((watchbill.data_dir / "watchbill.db").stat().st_mode) == 0o600


def change(file, script):
    with closing(sqlite3.connect(file)) as database:
        database.executescript(script)


SPOILT = {
    "There is no file": lambda file: file.unlink(),
    "not a database": lambda file: file.write_text("Dear diary" * 100),
    "no Watchbill data": lambda file: file.write_text(""),
    "malformed": lambda file: file.write_bytes(file.read_bytes()[:50_000]),
    "damaged": lambda file: change(file, "PRAGMA ignore_check_constraints = 1; UPDATE runs SET status = 'odd'"),
    "Upgrade Watchbill": lambda file: change(file, "INSERT INTO migrations VALUES (9999)"),
}


@pytest.mark.parametrize("cause", SPOILT)
def test_a_bad_backup_changes_nothing(cli, watchbill, backup, cause):
    watchbill.data_dir.mkdir()
    database = watchbill.data_dir / "watchbill.db"
    database.write_text("precious")
    bad = shutil.copy(backup, watchbill.folder / "bad.db")
    SPOILT[cause](bad)
    assert cause in cli("restore", bad, status=2).stderr
    assert list(watchbill.data_dir.rglob("*.db")) == [database]
    assert database.read_text() == "precious"

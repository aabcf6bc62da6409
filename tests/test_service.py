"""`watchbill service`, against stand-ins for systemctl and launchctl that note what they are asked."""

import os
import plistlib
import shlex
import stat
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from server import launch
from server.cli import service
from tests.support.instance import PROGRAM
from tests.support.terminal import Terminal

STAND_IN = """#!/bin/sh
echo "$*" >> "$HOME/asked"
case "$*" in *"${REFUSE:-nothing at all}"*) echo "No user session." >&2; exit 1;; esac
"""


@pytest.fixture
def cli(watchbill):
    folder = watchbill.folder / "my programs"
    folder.mkdir()
    for name in ("systemctl", "launchctl"):
        (folder / name).write_text(STAND_IN)
        (folder / name).chmod(0o755)
    watchbill.environment["PATH"] = f"{folder}:/usr/bin:/bin"
    watchbill.configure('[automations.daily]\ncommand = "true"\nschedule = { cron = "0 9 * * *", timezone = "UTC" }')
    return Terminal(watchbill)


def pretend(monkeypatch, platform):
    for module in (launch, service):
        monkeypatch.setattr(module, "sys", SimpleNamespace(platform=platform, executable=sys.executable))


def asked(watchbill):
    return (watchbill.home / "asked").read_text().splitlines()


def test_systemd_gets_a_private_unit_with_the_users_path_and_no_key(cli, watchbill, monkeypatch):
    pretend(monkeypatch, "linux")
    unit = Path(cli.json("service", "install", env={"OPENAI_API_KEY": "sk-secret"})["file"])
    lines = unit.read_text().splitlines()
    assert unit.parent == watchbill.home / ".config/systemd/user"
    assert f'ExecStart="{PROGRAM}" "serve" "--config" "{watchbill.config}"' in lines
    assert f'Environment="PATH={watchbill.environment["PATH"]}"' in lines
    assert "sk-secret" not in unit.read_text()
    assert stat.S_IMODE(unit.stat().st_mode) == 0o600
    assert asked(watchbill) == ["--user daemon-reload", f"--user enable {unit.name}", f"--user restart {unit.name}"]

    cli("service", "uninstall")
    assert not unit.exists()
    assert asked(watchbill)[-1] == f"--user disable --now {unit.name}"


def test_a_path_stays_one_plain_word_in_the_unit(cli, watchbill, monkeypatch):
    pretend(monkeypatch, "linux")
    odd = watchbill.config.rename(watchbill.folder / '100% "my" $HOME.toml')
    unit = Path(cli.json("service", "install", "--config", odd)["file"])
    (command,) = (line for line in unit.read_text().splitlines() if line.startswith("ExecStart="))
    assert shlex.split(command)[-1] == f'{watchbill.folder}/100%% "my" $$HOME.toml'


def test_launchd_gets_an_agent_that_starts_at_login_and_after_a_crash(cli, watchbill, monkeypatch):
    pretend(monkeypatch, "darwin")
    file = Path(cli.json("service", "install")["file"])
    agent = plistlib.loads(file.read_bytes())
    assert file == watchbill.home / f"Library/LaunchAgents/{agent['Label']}.plist"
    assert agent["ProgramArguments"] == [PROGRAM, "serve", "--config", str(watchbill.config)]
    assert agent["EnvironmentVariables"]["PATH"] == watchbill.environment["PATH"]
    assert (agent["RunAtLoad"], agent["KeepAlive"]) == (True, {"SuccessfulExit": False})

    cli("service", "install")
    cli("service", "uninstall")
    assert [line.split()[0] for line in asked(watchbill)] == [
        "enable",
        "bootstrap",
        "enable",
        "bootout",
        "bootstrap",
        "bootout",
    ]
    assert asked(watchbill)[1] == f"bootstrap gui/{os.getuid()} {file}"
    assert not file.exists()


def test_status_warns_of_a_reboot_until_a_service_takes_the_daemons_place(cli, watchbill):
    watchbill.start()
    assert "will not come back after a reboot" in cli("status").stdout

    assert "No user session." in cli("service", "install", env={"REFUSE": "enable"}, status=1).stderr
    assert "will not come back after a reboot" in cli("status").stdout

    cli("service", "install")
    assert watchbill.process.wait() == 0
    watchbill.start()
    assert cli.json("status")["warnings"] == []


def test_a_machine_with_no_supervisor_is_told_what_to_do(cli):
    assert "watchbill serve" in cli("service", "install", env={"PATH": "/nonexistent"}, status=1).stderr
    assert "No service is installed" in cli("service", "uninstall").stdout


def test_a_missing_configuration_installs_nothing(cli, watchbill):
    watchbill.config.unlink()
    cli("service", "install", status=2)
    assert not (watchbill.home / "asked").exists()

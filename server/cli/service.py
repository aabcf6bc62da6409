"""`watchbill service`: have systemd or launchd start the daemon at login."""

import os
import plistlib
import shlex
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import typer

from scheduler.errors import Unreachable
from scheduler.host import minimal_environment
from server.cli.options import Json, config_file, configuration, own_command
from server.cli.output import print_json, say, short_path, warn
from server.cli.serving import stop_daemon
from server.launch import service_file, service_name

STOP_PATIENCE = 30  # calls in flight get 20 seconds
RESTART_DELAY = 10

UNIT = """\
[Unit]
Description=Watchbill

[Service]
Type=exec
ExecStart={command}
{environment}
Restart=on-failure
RestartSec={delay}
# Only the daemon is told to stop, so that its calls in flight can end.
KillMode=mixed
TimeoutStopSec={patience}

[Install]
WantedBy=default.target
"""

service = typer.Typer(help="Start the daemon at login, so that schedules outlive a reboot.")


def _unit(command: list[str]) -> bytes:
    def quote(word: str) -> str:
        return '"' + word.translate(str.maketrans({"\\": "\\\\", '"': '\\"', "%": "%%", "\n": "\\n"})) + '"'

    program, *arguments = command
    words = (program, *(argument.replace("$", "$$") for argument in arguments))
    settings = (f"Environment={quote(f'{name}={value}')}" for name, value in minimal_environment().items())
    return os.fsencode(
        UNIT.format(
            command=" ".join(map(quote, words)),
            environment="\n".join(settings),
            delay=RESTART_DELAY,
            patience=STOP_PATIENCE,
        )
    )


def _plist(command: list[str]) -> bytes:
    return plistlib.dumps(
        {
            "Label": service_name(config_file()),
            "ProgramArguments": command,
            "EnvironmentVariables": minimal_environment(),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ThrottleInterval": RESTART_DELAY,
            "ExitTimeOut": STOP_PATIENCE,
        }
    )


@dataclass(frozen=True, slots=True)
class Supervisor:
    describe: Callable[[list[str]], bytes]
    register: tuple[str, ...]  # leaves a running daemon alone, so that a refusal costs nothing
    start: str
    remove: str
    note: str = ""


SYSTEMD = Supervisor(
    _unit,
    register=("systemctl --user daemon-reload", "systemctl --user enable {name}.service"),
    start="systemctl --user restart {name}.service",
    remove="systemctl --user disable --now {name}.service",
    note="\nTo start it at boot instead, and keep it running when you log out: loginctl enable-linger",
)
LAUNCHD = Supervisor(
    _plist,
    register=("launchctl enable gui/{uid}/{name}",),
    start="launchctl bootstrap gui/{uid} {file}",
    remove="launchctl bootout gui/{uid}/{name}",
)


def _supervisor() -> Supervisor:
    return LAUNCHD if sys.platform == "darwin" else SYSTEMD


def _ask(template: str, file: Path) -> str | None:
    """Run one of the supervisor's commands, and return its complaint if it has one."""
    command = [word.format(name=file.stem, uid=os.getuid(), file=file) for word in template.split()]
    try:
        finished = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        return f"This machine has no {command[0]}."
    return f"`{shlex.join(command)}` failed: {finished.stderr.strip()}" if finished.returncode else None


def _require(template: str, file: Path) -> None:
    if complaint := _ask(template, file):
        raise Unreachable(f"{complaint}\nWithout a service, have your own supervisor run `watchbill serve`.")


@service.command()
def install(as_json: Json = False) -> None:
    """Install the service and start it, with this shell's PATH. Run it again after changing PATH."""
    configuration()
    supervisor, file = _supervisor(), service_file(config_file())
    replacing = file.exists()
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch(mode=0o600)  # a proxy setting may hold a password
    file.write_bytes(supervisor.describe(own_command("serve")))
    try:
        for command in supervisor.register:
            _require(command, file)
        stop_daemon()
        if replacing and supervisor is LAUNCHD:  # which refuses to load a label twice
            _ask(supervisor.remove, file)
        _require(supervisor.start, file)
    except Unreachable:
        if not replacing:  # left there, it would pass for a service that works
            _ask(supervisor.remove, file)
            file.unlink()
        raise
    if as_json:
        print_json({"installed": True, "file": str(file)})
    else:
        say(f"Installed and started {short_path(file)}")
        say(
            f"Watchbill now starts when you log in. Its keys come from {short_path(config_file().with_name('.env'))}.",
            supervisor.note,
        )


@service.command()
def uninstall(as_json: Json = False) -> None:
    """Stop the service and remove it. The configuration and the history are kept."""
    file = service_file(config_file())
    installed = file.exists()
    if installed:
        if complaint := _ask(_supervisor().remove, file):
            warn(complaint)
        file.unlink()
    if as_json:
        print_json({"installed": False, "file": str(file)})
    elif installed:
        say("Removed the service. Nothing fires until a command or an assistant starts Watchbill again.")
    else:
        say(f"No service is installed for {short_path(config_file())}.")

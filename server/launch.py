"""Starting the daemon on demand: through the user's service manager if it is installed there, else detached."""

import os
import subprocess
import sys
import time
from _socket import socket
from contextlib import suppress
from pathlib import Path

from scheduler.host import minimal_environment
from server.local import DaemonError, NotRunning, config_key, connect

SERVICE_PATIENCE = 10.0


def service_name(config: str | Path) -> str:
    """The systemd unit's name, without its suffix, and the launchd label."""
    return f"watchbill-{config_key(config)}"


def service_file(config: str | Path) -> Path:
    if sys.platform == "darwin":
        return Path.home() / "Library/LaunchAgents" / f"{service_name(config)}.plist"
    return Path.home() / ".config/systemd/user" / f"{service_name(config)}.service"


def launch(config: str) -> socket:
    """Start the daemon and connect to it, or raise DaemonError with the daemon's own reason."""
    if service_file(config).exists() and _start_service(config):
        deadline = time.monotonic() + SERVICE_PATIENCE
        while time.monotonic() < deadline:
            with suppress(NotRunning):
                return connect(config, start=False)
            time.sleep(0.02)
    # Also after a service that did not come up: it keeps its reason in a journal, and this start will tell it.
    report = subprocess.run(
        [sys.executable, "-P", "-m", __name__, str(Path(config).absolute())],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd="/",
        env=minimal_environment(),
        start_new_session=True,
        encoding="utf-8",
        errors="replace",
    ).stdout
    try:
        return connect(config, start=False)
    except NotRunning:
        reason = report.strip() or "It ended without a word. Run `watchbill serve` to watch it start."
        raise DaemonError(f"Watchbill could not start. {reason}") from None


def _start_service(config: str) -> bool:
    name = service_name(config)
    if sys.platform == "darwin":
        command = ["launchctl", "kickstart", f"gui/{os.getuid()}/{name}"]
    else:
        command = ["systemctl", "--user", "start", f"{name}.service"]
    # Assistants strip the environment, and systemctl finds the user's manager through this variable.
    environment = {"XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}", **os.environ}
    try:
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, check=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return False
    return True


def _detach(config: Path) -> int:
    """Become the daemon. The starter reads what is printed until the daemon is ready or has given up."""
    if os.fork():
        os._exit(0)  # as nobody's child, the daemon is missed by an assistant that ends its whole process tree
    # A descriptor of its own, which no child inherits, so that closing it is the end of the report.
    report = sys.stdout = sys.stderr = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="replace")
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)

    def ready() -> None:
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
        with suppress(OSError):  # the starter may be gone
            report.close()

    from server.daemon import serve

    return serve(config, on_demand=ready)


if __name__ == "__main__":
    sys.exit(_detach(Path(sys.argv[1])))

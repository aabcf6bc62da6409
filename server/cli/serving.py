"""The daemon: running it, asking how it is, and stopping it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import typer

from server.cli.options import Json, client, config_file
from server.cli.output import FAILED, ago, bold, complain, count, dim, dollars, fail, print_json, say, short_path
from server.local import DaemonError, NotRunning, Refused
from server.lock import wait_until_free

Status = Mapping[str, Any]  # the JSON of the daemon's views

NO_SERVICE = "Schedules depend on a daemon that will not come back after a reboot. Run `watchbill service install`."


def serve() -> None:
    """Run the daemon in the foreground. Other commands start it in the background when they need it."""
    from server import daemon

    raise typer.Exit(daemon.serve(config_file()))


def stdio() -> None:
    """Serve MCP on standard input and output. An assistant runs this: see `watchbill connect`."""
    from server import bridge

    raise typer.Exit(bridge.run(str(config_file())))


def stop(as_json: Json = False) -> None:
    """Stop the daemon. Calls in flight get 20 seconds, and unfinished runs go on at its next start."""
    stopped = stop_daemon()
    print_json({"stopped": stopped}) if as_json else say("Stopped." if stopped else "Watchbill is not running.")


def stop_daemon() -> bool:
    """Whether there was one to stop."""
    try:
        with client(start=False) as daemon:
            stopping = daemon.call("daemon.stop")
    except NotRunning:
        return False
    if not wait_until_free(Path(stopping["data_dir"])):
        fail(
            f"Process {stopping['pid']} was told to stop, but its data folder is still in use. See daemon.log.", FAILED
        )
    return True


def reboot_warnings(scheduled: int) -> list[str]:
    from server.launch import service_file

    return [NO_SERVICE] if scheduled and not service_file(config_file()).exists() else []


def status(as_json: Json = False) -> None:
    """Say whether the daemon runs, what it is doing and what needs you. Never starts it."""
    found: dict[str, Any] = {"pid": None, "url": None}
    with client(start=False) as daemon:
        try:
            found |= daemon.call("daemon.status")
            found |= daemon.call("health.status")
        except (DaemonError, Refused) as error:
            hint = " Nothing fires until it starts: run `watchbill list` or `watchbill serve`."
            problem = str(error) + (hint if isinstance(error, NotRunning) else "")
            print_json(found | {"problems": [problem], "warnings": []}) if as_json else say(problem)
            raise typer.Exit(FAILED) from None
    found["warnings"] += reboot_warnings(found["scheduled"])
    print_json(found) if as_json else _describe(found)


def _describe(found: Status) -> None:
    say(bold("Watchbill is running"), f" at {found['url']}" if found["url"] else "", f" (pid {found['pid']})")
    for label, text in _facts(found).items():
        if text:
            say(dim(f"  {label:<15}"), text)
    complain(found["problems"], found["warnings"])


def _facts(found: Status) -> dict[str, str]:
    needs = (
        found["awaiting_input"] and f"{count(found['awaiting_input'], 'call')} to decide (`watchbill approve`)",
        found["unreviewed"] and f"{count(found['unreviewed'], 'result')} to review (`watchbill issue list`)",
    )
    allowed = "" if found["daily_usd"] is None else f" of {dollars(found['daily_usd'])}"
    return {
        "Configuration": short_path(config_file()),
        "Automations": f"{found['automations']:,}, of which {found['scheduled']:,} scheduled",
        "Mode": "observe-only: changes are proposed, never made" if found["observe_only"] else "",
        "Runs": f"{found['running']} running in {count(found['slots'], 'slot')}, {found['queued']:,} queued",
        "Next": ", ".join(f"{each['name']} {ago(each['next_run'])}" for each in found["upcoming"][:3]),
        "Last 24 hours": f"{dollars(found['usd_today'])}{allowed}, {count(found['tokens_today'], 'token')}",
        "Needs you": "; ".join(filter(None, needs)),
    }

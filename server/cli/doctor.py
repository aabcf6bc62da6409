"""`watchbill doctor`: try everything that runs will need, and name the cure for what fails."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

from server.cli.options import Json, client, configuration
from server.cli.output import FAILED, Styled, complain, count, dim, print_json, say
from server.cli.serving import reboot_warnings
from server.local import Client

Check = Mapping[str, Any]  # the JSON of the daemon's view

EFFECTS = {"read": "green", "write": "yellow", "destructive": "red"}


def doctor(
    notify: Annotated[bool, typer.Option("--notify", help="Also send a trial notice to each channel.")] = False,
    as_json: Json = False,
) -> None:
    """Try each model, connector and automation, and say how to cure what fails.

    Each model is asked for one word, which costs a few tokens. No automation is run.
    """
    _, settings = configuration()
    with client() as daemon:
        if not as_json:
            say(dim("Trying each model and connector…"), err=True)
        checks = daemon.call("doctor.examine")
        if settings.server.public_url:
            checks.append(_public_url(settings.server.public_url))
        if notify:
            checks += _channels(daemon)
        health = daemon.call("health.status")
    problems, warnings = health["problems"], [*health["warnings"], *reboot_warnings(health["scheduled"])]
    if notify and not settings.channels:
        warnings.append("There is no channel to try. Add one under [channels].")
    failures = len(problems) + sum(bool(check["problem"]) for check in checks)
    if as_json:
        print_json({"ok": not failures, "checks": checks, "problems": problems, "warnings": warnings})
    else:
        _describe(checks)
        complain(problems, warnings)
        say(f"Found {count(failures, 'problem')}." if failures else "No problem was found.")
    if failures:
        raise typer.Exit(FAILED)


def _check(kind: str, name: str, problem: str | None) -> Check:
    return {"kind": kind, "name": name, "problem": problem, "tools": {}}


def _public_url(url: str) -> Check:
    import asyncio

    from server.access.checks import public_url_problems

    return _check("public_url", url, " ".join(asyncio.run(public_url_problems(url))) or None)


def _channels(daemon: Client) -> list[Check]:
    return [_check("channel", trial["channel"], trial["error"]) for trial in daemon.call("notices.trial")]


def _describe(checks: list[Check]) -> None:
    ready = [check for check in checks if check["kind"] == "automation" and not check["problem"]]
    for check in checks:
        if check["problem"]:
            say(Styled("failed ", "red", bold=True), f"{check['kind']} {check['name']}: {check['problem']}")
        elif check["kind"] != "automation":
            say(Styled("ok     ", "green"), f"{check['kind']} {check['name']}")
        for tool, effect in check["tools"].items():
            say("         ", Styled(f"{effect:<12}", EFFECTS[effect]), tool)
    if ready:
        say(Styled("ok     ", "green"), count(len(ready), "automation"))

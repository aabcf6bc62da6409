"""Deciding the calls that wait for a person."""

import sys
from typing import Annotated

import typer

from server.cli import story
from server.cli.options import Json, client
from server.cli.output import FAILED, count, fail, print_json, say, warn
from server.cli.story import Run
from server.local import Client, Refused

RunIds = Annotated[list[str] | None, typer.Argument(metavar="RUN...", help="With none, list what waits.")]
Every = Annotated[bool, typer.Option("--all", help="Every call that waits.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def approve(run_ids: RunIds = None, every: Every = False, yes: Yes = False, as_json: Json = False) -> None:
    """Let the call that a run waits on be made, exactly as it is shown."""
    _decide(run_ids or [], every, yes, as_json, approve=True)


def deny(run_ids: RunIds = None, every: Every = False, yes: Yes = False, as_json: Json = False) -> None:
    """Refuse the call that a run waits on. The agent is told, and carries on."""
    _decide(run_ids or [], every, yes, as_json, approve=False)


def _decide(run_ids: list[str], every: bool, yes: bool, as_json: bool, approve: bool) -> None:
    verb, done = ("approve", "Approved") if approve else ("deny", "Denied")
    if run_ids and every:
        fail("Name the runs or give --all, not both.")
    with client() as daemon:
        waiting = _waiting(daemon, run_ids)
        for run in waiting:
            story.show_approval(run, err=as_json)
        if not (waiting and (run_ids or every)):
            hint = f"Decide with `watchbill {verb} RUN...` or `watchbill {verb} --all`."
            print_json(waiting) if as_json else say(hint if waiting else "Nothing waits for approval.")
            return
        if not yes and sys.stdin.isatty():
            typer.confirm(f"{verb.title()} {count(len(waiting), 'call')}?", abort=True, err=True)
        elif not yes and every:
            fail("Nothing was decided. With no terminal to ask on, --all needs --yes.")
        decided = [answer for run in waiting for answer in _send(daemon, run, approve)]
    print_json(decided) if as_json else say(f"{done} {count(len(decided), 'call')}.")
    if len(decided) < len(waiting):
        raise typer.Exit(FAILED)


def _waiting(daemon: Client, run_ids: list[str]) -> list[Run]:
    if not run_ids:
        return list(daemon.call("approvals.waiting"))
    named = {run["run_id"]: run for run in (daemon.call("runs.get", run_id=run_id) for run_id in run_ids)}
    for run_id, run in named.items():
        if not run["approval"]:
            fail(f"{run_id} is not waiting for approval: its status is {run['status']}. Nothing was decided.")
    return list(named.values())


def _send(daemon: Client, run: Run, approve: bool) -> list[Run]:
    """The step is named, so that a run that has moved on to another call is refused."""
    try:
        return list(
            daemon.call("approvals.decide", run_ids=[run["run_id"]], approve=approve, step=run["approval"]["step"])
        )
    except Refused as refusal:
        warn(str(refusal))
        return []

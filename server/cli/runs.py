"""Starting runs, and looking at them."""

from typing import Annotated

import typer

from server.cli import story
from server.cli.options import Json, Limit, Since, call, client, instant_since, listing, text_or_stdin
from server.cli.output import FAILED, ago, dim, dollars, fail, print_json, say, table
from server.cli.story import Run
from server.local import Client, DaemonError

WAIT = 30
INTERRUPTED = 130
AT_WORK = ("queued", "running")

RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, such as r42.")]
Status = Annotated[
    str | None,
    typer.Option(metavar="STATUS", help="queued, running, awaiting_input, succeeded, failed, skipped or cancelled."),
]


def run(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The automation.")],
    context: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A message for this run; - reads standard input.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Read for real, but only propose changes.")] = False,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Print the run's id and return at once.")] = False,
    as_json: Json = False,
) -> None:
    """Run an automation now, and watch it work.

    Its output goes to standard output, and its progress to standard error. Ctrl-C leaves the run going.
    """
    run_id = call("runs.start", name=name, context=context and text_or_stdin(context), dry_run=dry_run)
    if not no_wait:
        attend(run_id, as_json)
    elif as_json:
        print_json(call("runs.get", run_id=run_id))
    else:
        say(run_id)


def attend(run_id: str, as_json: bool) -> None:
    """Follow a run until it ends or needs a person, report it, and exit with 1 if it did not do its work."""
    with client() as daemon:
        try:
            if not as_json:
                _narrate(daemon, run_id)
            while (run := daemon.call("runs.get", run_id=run_id, wait_seconds=WAIT))["status"] in AT_WORK:
                pass
        except KeyboardInterrupt:
            say(f"\n{run_id} goes on. See `watchbill show {run_id}`, or `watchbill cancel {run_id}`.", err=True)
            raise typer.Exit(INTERRUPTED) from None
        except DaemonError as error:
            fail(f"{error} See `watchbill show {run_id}`.", FAILED)
        run = _with_whole_output(daemon, run)
    if as_json:
        print_json(run)
    else:
        _conclude(run)
    screened = run["reason"] == "filtered" or (run["dry_run"] and run["reason"] == "proposed")
    if run["status"] not in ("succeeded", "awaiting_input") and not screened:
        raise typer.Exit(FAILED)


def _narrate(daemon: Client, run_id: str) -> None:
    run = daemon.call("runs.follow", run_id=run_id, after=0, wait_seconds=0)
    narrator = story.Narrator(run["agent"], err=True)
    begun = ended = 0
    excuse = None
    while True:
        for step in run["steps"]:
            if step["number"] > begun and step["kind"] != "message" and step["decision"] != "waiting":
                narrator.begin(step)
            begun = step["number"]
            if step["decision"] not in story.UNSETTLED:
                narrator.end(step)
                ended = begun
        if run["status"] not in AT_WORK:
            return
        # Every run is queued for a moment; only one that stays so needs explaining.
        was_queued = run["status"] == "queued"
        run = daemon.call("runs.follow", run_id=run_id, after=begun, wait_seconds=1 if was_queued else WAIT)
        if was_queued and run["status"] == "queued" and run["message"] not in (None, excuse):
            say(dim(excuse := run["message"]), err=True)
        if ended < begun:
            run = daemon.call("runs.follow", run_id=run_id, after=ended, wait_seconds=0)


def _conclude(run: Run) -> None:
    if run["output"]:
        say(err=True)
        say(run["output"].removesuffix("\n"))
    say(err=True)
    story.headline(run, err=True)
    if spent := story.cost(run):
        say(dim(f"Cost: {spent}"), err=True)
    story.explain(run, err=True)
    if run["issue"] and not run["approval"]:
        say(dim(f"On the board: `watchbill issue show {run['issue']}`"), err=True)


def _with_whole_output(daemon: Client, run: Run) -> Run:
    pages, page = [run["output"]], run
    while page["next_offset"] is not None:
        page = daemon.call("runs.get", run_id=run["run_id"], offset=page["next_offset"])
        pages.append(page["output"])
    return {**run, "output": run["output"] and "".join(pages), "next_offset": None}


def runs(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Only this automation's.")] = None,
    status: Status = None,
    limit: Limit = 20,
    as_json: Json = False,
) -> None:
    """List the latest runs, newest first."""
    found = listing("runs.page", "runs", limit, name=name, status=status)
    if as_json:
        print_json(found)
    else:
        _list(found, "No such runs." if status else f"No runs yet. Start one with `watchbill run {name or 'NAME'}`.")


def _list(found: list[Run], empty: str) -> None:
    rows = (
        (
            run["run_id"],
            run["agent"],
            story.verdict(run),
            run["trigger"] + (" (dry)" if run["dry_run"] else ""),
            ago(run["created_at"]),
            story.took(run),
            dollars(run["usage"]["usd"]) if run["usage"]["steps"] else None,
            run["message"] or "",
        )
        for run in found
    )
    table(("run", "automation", "result", "trigger", "when", "took", "cost", "note"), rows, empty)


def show(
    run_id: RunId,
    full: Annotated[bool, typer.Option("--full", help="With the instructions, and nothing shortened.")] = False,
    as_json: Json = False,
) -> None:
    """Tell what a run did, step by step: each call, why it was made, and what came of it."""
    with client() as daemon:
        run = _with_whole_output(daemon, daemon.call("runs.get", run_id=run_id, steps=True))
    if as_json:
        print_json(run)
    else:
        story.tell(run, full)


def cancel(run_id: RunId, as_json: Json = False) -> None:
    """End a run, with all of its processes."""
    run = call("runs.cancel", run_id=run_id)
    if as_json:
        print_json(run)
    else:
        story.headline(run)
        if run["status"] not in ("cancelled", *AT_WORK):
            say("It had already ended.")


def rerun(
    targets: Annotated[list[str], typer.Argument(metavar="RUN... | NAME", help="Runs, or one automation.")],
    status: Status = None,
    since: Since = None,
    as_json: Json = False,
) -> None:
    """Queue runs again with the input that they had.

    Name the runs, or choose among an automation's: `watchbill rerun triage --status failed --since 2h`.
    """
    if status is None and since is None:
        queued = call("runs.rerun", run_ids=targets)
    elif status and since and len(targets) == 1:
        queued = call("runs.rerun_matching", name=targets[0], status=status, since=instant_since(since))
    else:
        fail("To choose among an automation's runs, give its name alone, with both --status and --since.")
    if as_json:
        print_json(queued)
    else:
        _list(queued, "No run matches, so nothing was queued.")

"""A webhook's URL, and its deliveries."""

import json
from base64 import b64encode
from typing import Annotated, Any

import typer

from server.cli.options import Json, Limit, Since, call, instant_since, listing
from server.cli.output import FAILED, ago, bold, count, dim, fail, local_time, print_json, say, state, table
from server.cli.runs import attend
from server.local import LINE_LIMIT

webhook = typer.Typer(help="Show a webhook's URL, test it, and list or replay its deliveries.", rich_markup_mode=None)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The automation.")]
LOCAL_ONLY = "For senders on other machines, set public_url under [server] to a tunnel's or a proxy's address."


@webhook.command()
def url(name: Name, as_json: Json = False) -> None:
    """Print the URL to give to the sender. Keep it secret."""
    _address(call("webhooks.url", name=name), as_json)


@webhook.command()
def rotate(name: Name, as_json: Json = False) -> None:
    """Replace the URL. The old one stops working at once."""
    _address(call("webhooks.rotate", name=name), as_json)


def _address(hook: Any, as_json: bool) -> None:
    if as_json:
        print_json(hook)
        return
    say(hook["url"])
    if not hook["public"]:
        say(dim(LOCAL_ONLY), err=True)


@webhook.command()
def test(
    name: Name,
    file: Annotated[typer.FileBinaryRead, typer.Argument(metavar="FILE", help="A payload; - reads standard input.")],
    event: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its event, unless it names one. Else the first of `events`.")
    ] = None,
    header: Annotated[
        list[str] | None, typer.Option("--header", "-H", metavar="'NAME: VALUE'", help="A header; may be repeated.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Try a saved payload as a dry run, paused or not.

    It meets every check but the signature, and is not logged as a delivery.
    """
    if any(":" not in each for each in header or ()):
        fail("--header takes a name and a value, as in --header 'X-GitHub-Event: issues'.")
    headers = {key.strip(): value.strip() for key, _, value in (each.partition(":") for each in header or ())}
    payload = b64encode(file.read(LINE_LIMIT // 2)).decode()  # enough for the daemon to tell that it is too large
    trial = call("webhooks.test", name=name, payload=payload, event=event, headers=headers)
    if trial["run_id"]:
        if trial["event"] and not as_json:
            say(dim(f"Accepted as the event '{trial['event']}'."), err=True)
        attend(trial["run_id"], as_json)
        return
    if as_json:
        print_json(trial)
    else:
        say(state(trial["status"]), f": {trial['message']}")
    if trial["status"] == "refused" or trial["reason"] == "condition_error":
        raise typer.Exit(FAILED)


@webhook.command()
def deliveries(
    name: Name,
    status: Annotated[
        str | None, typer.Option(metavar="STATUS", help="accepted, duplicate, ignored or refused.")
    ] = None,
    limit: Limit = 20,
    as_json: Json = False,
) -> None:
    """List the latest deliveries, and what became of each."""
    found = listing("webhooks.page", "deliveries", limit, name=name, status=status)
    if as_json:
        print_json(found)
        return
    rows = (
        (each["id"], ago(each["received_at"]), each["event"], state(each["status"]), each["run_id"], _note(each))
        for each in found
    )
    empty = "No such deliveries." if status else "No deliveries yet. One with a wrong URL or signature is not listed."
    table(("delivery", "when", "event", "status", "run", "note"), rows, empty)


@webhook.command()
def show(
    delivery_id: Annotated[str, typer.Argument(metavar="ID", help="A delivery's id, such as d42.")],
    as_json: Json = False,
) -> None:
    """Print a delivery. Only its payload goes to standard output, so that it can be saved for `webhook test`."""
    delivery = call("webhooks.get", delivery_id=delivery_id)
    if as_json:
        print_json(delivery)
        return
    heading = f" to {delivery['automation']}, {local_time(delivery['received_at'])}: "
    outcome = " ".join(filter(None, (delivery["run_id"], _note(delivery))))
    say(bold(delivery["id"]), heading, state(delivery["status"]), f". {outcome}", err=True)
    for key, value in delivery["headers"].items():
        say(dim(f"{key}: {value}"), err=True)
    try:
        print_json(json.loads(delivery["body"]))
    except (ValueError, RecursionError):
        say(delivery["body"])


def _note(delivery: Any) -> str:
    replayed = delivery["replay_run_id"] and f"Replayed as {delivery['replay_run_id']}."
    return " ".join(filter(None, (replayed, delivery["message"])))


@webhook.command()
def replay(
    targets: Annotated[list[str], typer.Argument(metavar="ID... | NAME", help="Deliveries, or one automation.")],
    since: Since = None,
    missed: Annotated[
        bool,
        typer.Option("--missed", help="With --since: only those that got no run, or one that did not do its work."),
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Read for real, but only propose changes.")] = False,
    as_json: Json = False,
) -> None:
    """Run logged deliveries again, ignored ones too.

    Name the deliveries, or take an automation's: `watchbill webhook replay triage --since 2h --missed`.
    """
    if since is None and not missed:
        queued = call("webhooks.replay", delivery_ids=targets, dry_run=dry_run)
    elif since and len(targets) == 1:
        instant = instant_since(since)
        queued = call("webhooks.replay_since", name=targets[0], since=instant, missed=missed, dry_run=dry_run)
    else:
        fail("To choose among an automation's deliveries, give its name alone, with --since.")
    if as_json:
        print_json(queued)
    elif queued:
        ends = dict.fromkeys((queued[0]["run_id"], queued[-1]["run_id"]))
        say(f"Queued {count(len(queued), 'run')}: {' to '.join(ends)}. `watchbill runs` shows how they go.")
    else:
        say("No delivery matches, so nothing was queued.")

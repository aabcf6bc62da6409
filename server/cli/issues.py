"""The board: reading results, answering them, and moving them on."""

from typing import Annotated, Any

import typer

from server.cli.options import Json, Limit, Since, call, client, instant_since, listing, text_or_stdin
from server.cli.output import ago, bold, count, dim, local_time, print_json, say, state, table

Issue = Any  # an IssueView, as JSON
STATUSES = "todo, in_progress, in_review, blocked, done or cancelled"
Number = Annotated[str, typer.Argument(metavar="N", help="The issue's number.")]

issue = typer.Typer(help="Read results on the board, answer them and move them on.")


@issue.command("list")
def list_issues(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Only this automation's.")] = None,
    status: Annotated[str | None, typer.Option(metavar="STATUS", help=f"open, or one of {STATUSES}.")] = None,
    project: Annotated[str | None, typer.Option(metavar="NAME", help="Only this project's.")] = None,
    kind: Annotated[str | None, typer.Option(metavar="KIND", help="task, inquiry or case.")] = None,
    query: Annotated[
        str | None, typer.Option("--search", "--query", metavar="WORDS", help="Words that must all occur in it.")
    ] = None,
    since: Since = None,
    limit: Limit = 20,
    as_json: Json = False,
) -> None:
    """List issues, the newest first."""
    filters = {"name": name, "status": status, "project": project, "kind": kind, "query": query}
    found = listing("issues.page", "issues", limit, **filters, since=instant_since(since) if since else None)
    if as_json:
        print_json(found)
        return
    rows = (
        (each["number"], state(each["status"]), each["kind"], each["assignee"], ago(each["updated_at"]), each["title"])
        for each in found
    )
    empty = "No issue matches." if since or any(filters.values()) else "The board has no issues yet."
    table(("issue", "status", "kind", "assignee", "updated", "title"), rows, empty)


@issue.command()
def show(number: Number, as_json: Json = False) -> None:
    """Show an issue with its contract, its runs and its comments."""
    with client() as daemon:
        found = daemon.call("issues.get", issue=number)
        while found["next_after"]:
            more = daemon.call("issues.get", issue=number, after=found["next_after"])
            found = more | {"comments": found["comments"] + more["comments"]}
    if as_json:
        print_json(found)
    else:
        _describe(found)


@issue.command()
def comment(
    number: Number,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The comment; - reads standard input.")],
    follow_up: Annotated[bool, typer.Option("--follow-up", help="Put the agent back to work on it.")] = False,
    as_json: Json = False,
) -> None:
    """Comment on an issue."""
    found = call("issues.update", issue=number, comment=text_or_stdin(text), follow_up=follow_up)
    if as_json:
        print_json(found)
    elif follow_up:
        run_id = found["runs"][-1]["run_id"]
        say(f"{run_id} is queued. Its answer will be in `watchbill issue show {found['number']}`.")
    else:
        say(f"Commented on issue {found['number']}.")


@issue.command()
def move(
    number: Number, status: Annotated[str, typer.Argument(metavar="STATUS", help=f"{STATUSES}.")], as_json: Json = False
) -> None:
    """Change an issue's status. Cancelling it also cancels its unfinished runs."""
    found = call("issues.update", issue=number, status=status)
    if as_json:
        print_json(found)
    else:
        say(f"Issue {found['number']} is now ", state(found["status"]), ".")


def _describe(found: Issue) -> None:
    say(bold(f"#{found['number']} {found['title']}"), "  ", state(found["status"]))
    facts = {
        "Kind": found["kind"] + (f", with the key {found['key']}" if found["key"] else ""),
        "Project": found["project"],
        "Assignee": found["assignee"],
        "Reviewer": found["reviewer"],
        "Observe-only": found["observe_only"] and "on",
        "Duplicate of": found["duplicate_of"] and f"#{found['duplicate_of']}",
        "Came again": found["repeats"] and count(found["repeats"], "time"),
        "Opened": local_time(found["created_at"]),
        "Runs": ", ".join(f"{run['run_id']} {run['outcome'] or run['status']}" for run in found["runs"]),
        "Page": found["url"],
    }
    for label, value in facts.items():
        if value:
            say(dim(f"{label}:".ljust(14)), value)
    contract = [f"{term.replace('_', ' ').capitalize()}: {text}" for term, text in found["contract"].items()]
    for title, lines in (("Contract", contract), ("Findings", found["findings"]), ("Hypotheses", found["hypotheses"])):
        if lines:
            say("\n", bold(title))
            say(_indented("\n".join(line.strip() for line in lines)))
    for said in found["comments"]:
        details = ", ".join(filter(None, (said["voice"], said["run_id"], local_time(said["at"]))))
        say("\n", bold(said["author"]), dim(f" ({details})"))
        say(_indented(said["text"]))


def _indented(text: str) -> str:
    """So that a comment's text cannot pass for another comment's heading."""
    return "\n".join(f"  {line}" if line else "" for line in text.rstrip().split("\n"))

"""What crews work from: findings, memory and the brief, and the switch that makes part of it observe-only."""

import json
from typing import Annotated, Any, Literal

import typer

from server.cli.options import Json, Limit, call, listing, text_or_stdin
from server.cli.output import ago, bold, dim, fail, local_time, print_json, say, state, table

View = Any  # a service's view, as JSON
KINDS = "directive, overview, glossary, decision or note"
Project = Annotated[str, typer.Option(metavar="NAME", help="The project.")]

memory = typer.Typer(help="Read and correct what a project's agents remember, and give them directives.")


@memory.command("list")
def list_memory(
    project: Project = "default",
    kind: Annotated[str | None, typer.Option(metavar="KIND", help=f"{KINDS}.")] = None,
    query: Annotated[
        str | None, typer.Option("--search", "--query", metavar="WORDS", help="Words that must all occur in it.")
    ] = None,
    forgotten: Annotated[bool, typer.Option("--forgotten", help="List what can be restored instead.")] = False,
    limit: Limit = 50,
    as_json: Json = False,
) -> None:
    """List a project's memory, the newest first."""
    entries = listing("memory.page", "entries", limit, project=project, kind=kind, query=query, forgotten=forgotten)
    if as_json:
        print_json(entries)
        return
    by, run, at = ("forgotten_by", "forgotten_in", "forgotten_at") if forgotten else ("author", "run_id", "created_at")
    rows = (
        (each["id"], each["kind"], " in ".join(filter(None, (each[by], each[run]))), ago(each[at]), each["text"])
        for each in entries
    )
    empty = "No entry matches." if kind or query or forgotten else f"The memory of the project {project} is empty."
    table(("id", "kind", "forgotten by" if forgotten else "by", "when", "text"), rows, empty)


@memory.command()
def add(
    text: Annotated[str, typer.Argument(metavar="TEXT", help="What to keep; - reads standard input.")],
    project: Project = "default",
    kind: Annotated[str, typer.Option(metavar="KIND", help=f"{KINDS}.")] = "directive",
    as_json: Json = False,
) -> None:
    """Store a directive, which every agent of the project reads and none can change."""
    entry = call("memory.add", text=text_or_stdin(text), project=project, kind=kind)
    if as_json:
        print_json(entry)
    else:
        say(f"Stored as {entry['kind']} {entry['id']} of the project {project}.")


@memory.command()
def forget(ids: Annotated[list[str], typer.Argument(metavar="ID...")], as_json: Json = False) -> None:
    """Forget entries. They can be restored."""
    _report("Forgot", call("memory.forget", ids=ids), as_json)


@memory.command()
def restore(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Entries, or a run for all that it removed.")],
    as_json: Json = False,
) -> None:
    """Bring back entries that were forgotten or replaced."""
    _report("Restored", call("memory.restore", ids=ids), as_json)


def _report(verb: str, entries: list[View], as_json: bool) -> None:
    if as_json:
        print_json(entries)
        return
    for entry in entries:
        say(f"{verb} {entry['kind']} {entry['id']}: ", dim(entry["text"]))


def brief(
    project: Project = "default",
    version: Annotated[int | None, typer.Option(metavar="N", help="An earlier version.")] = None,
    versions: Annotated[bool, typer.Option("--versions", help="List the versions instead.")] = False,
    as_json: Json = False,
) -> None:
    """Show what a project's agents are told before they start."""
    found = (
        call("memory.versions", project=project) if versions else call("memory.brief", project=project, version=version)
    )
    if as_json:
        print_json(found)
    elif versions:
        table(("version", "made"), ((each["version"], local_time(each["created_at"])) for each in found), "None yet.")
    else:
        say(bold(f"The brief of {project}"), dim(f", version {found['version']}, {local_time(found['created_at'])}"))
        for part in found["parts"]:
            say("\n", bold(part["title"]), dim(f" (for agents with {part['toolset']}.*)" if part["toolset"] else ""))
            say("\n".join(f"  {line}" for line in part["text"].split("\n")))
        if not found["parts"]:
            say("It is empty. Give the project a description, or use `watchbill memory add`.")


def findings(
    source: Annotated[
        str | None, typer.Argument(metavar="SOURCE", help="List this one's findings; or show one, as source/key.")
    ] = None,
    which: Annotated[
        str | None, typer.Option("--state", metavar="STATE", help="open (the default), new, changed or gone.")
    ] = None,
    detector: Annotated[str | None, typer.Option(metavar="NAME", help="Only what this detector matched.")] = None,
    reset: Annotated[
        str | None, typer.Option(metavar="DETECTOR", help="Take back what an agent made of this detector.")
    ] = None,
    limit: Limit = 20,
    as_json: Json = False,
) -> None:
    """Show the sources with their health and detectors, or one source's findings."""
    if reset:
        _describe([call("findings.reset_detector", detector=f"{source}/{reset}" if source else reset)], as_json)
    elif source is None:
        if which or detector:
            fail("--state and --detector narrow one source's findings. Name the source.")
        _describe(call("findings.sources"), as_json)
    elif "/" in source:
        name, _, key = source.partition("/")
        print_json(call("findings.get", source=name, key=key))
    else:
        found = listing("findings.page", "findings", limit, source=source, state=which, detector=detector)
        _list_findings(source, found, as_json)


def _list_findings(source: str, found: list[View], as_json: bool) -> None:
    if as_json:
        print_json(found)
        return
    _describe([call("findings.page", source=source, limit=1)["source"]], as_json)
    say()
    rows = (
        (each["key"], each["state"], ",".join(each["detectors"]), json.dumps(each["item"], ensure_ascii=False))
        for each in found
    )
    table(("key", "state", "detectors", "item"), rows, "No finding matches.")


def _describe(sources: list[View], as_json: bool) -> None:
    if as_json:
        print_json(sources)
        return
    if not sources:
        say("There is no source. An automation with a `command` and a `scan` table is one.")
    for source in sources:
        say(bold(source["name"]), "  ", state(source["health"]), ", observe-only" * source["observe_only"])
        if source["run_id"]:
            counts = "{open:,} open of {scanned:,} scanned: {new:,} new, {changed:,} changed, {gone:,} gone"
            say(f"  {counts.format_map(source)}", dim(f" ({source['run_id']}, {ago(source['scanned_at'])})"))
        if source["failure"]:
            say(f"  Its latest scan failed: {source['failure']}")
        for each in source["detectors"]:
            notes = [f"matched {each['matches']:,}", each["set_by"] and f"set by {each['set_by']}"]
            notes.append(each["observe_only"] and "observe-only")
            say(f"  {each['name']}: {each['condition']}", dim(f" ({', '.join(filter(None, notes))})"))
            if each["errors"]:
                say(f"    It could not be evaluated on {each['errors']:,}. {each['first_error']}")


def observe(
    what: Annotated[Literal["source", "detector", "issue"], typer.Argument(case_sensitive=False)],
    name: Annotated[str, typer.Argument(metavar="NAME", help="A source, a source/detector, or an issue's number.")],
    switch: Annotated[Literal["on", "off"], typer.Argument(case_sensitive=False)],
    as_json: Json = False,
) -> None:
    """Make one source, detector or issue observe-only, or let agents act on it again."""
    method = "issues.observe" if what == "issue" else f"findings.observe_{what}"
    changed = call(method, **{what: name}, on=switch == "on")
    if as_json:
        print_json(changed)
    elif switch == "on":
        say(f"The {what} {name} is observe-only: what agents would change about it is only proposed.")
    else:
        again = "" if what == "issue" else " The next scan offers again what was only observed."
        say(f"The {what} {name} is no longer observe-only.{again}")

"""Keys, people and OAuth connections. A secret goes alone to standard output, so that a script can capture it."""

from typing import Annotated

import typer

from server.cli.options import Json, call
from server.cli.output import ago, bold, local_time, print_json, say, table, warn

KINDS = {"key": "key", "person": "person", "oauth": "connection"}

key = typer.Typer(help="Create keys for HTTP clients; list and revoke keys, people and OAuth connections.")


@key.command("create")
def create_key(
    name: Annotated[str, typer.Argument(help="What to call it, such as the machine that will use it.")],
    agents: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Allow only these of the exposed automations.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Create a key for /mcp and /metrics. It is shown once."""
    chosen = ",".join(agents).replace(",", " ").split() if agents else None
    made = call("access.create_key", name=name, agents=chosen)
    for agent in made["unexposed"]:
        warn(f"The key will not see {agent} until that has `expose = true`.")
    if as_json:
        print_json(made)
        return
    say(made["key"])
    say("Copy it now: it is not shown again. Send it as ", bold("Authorization: Bearer KEY"), ".", err=True)


@key.command("list")
def list_grants(as_json: Json = False) -> None:
    """List every key, person and OAuth connection that has access."""
    grants = call("access.grants")
    if as_json:
        print_json(grants)
        return
    rows = [
        (
            grant["name"],
            KINDS[grant["kind"]],
            grant["granted_by"],
            ago(grant["created_at"]),
            ago(grant["last_used_at"]),
            grant["role"] if grant["kind"] == "person" else ", ".join(grant["agents"] or ["every exposed automation"]),
        )
        for grant in grants
    ]
    empty = "Nobody has access over HTTP. See `watchbill key create`, `watchbill open` and `watchbill invite`."
    table(["name", "kind", "granted by", "created", "last used", "access"], rows, empty)


@key.command("revoke")
def revoke(name: Annotated[str, typer.Argument(help="A name from `key list`.")], as_json: Json = False) -> None:
    """End the access of a key, an OAuth connection, or a person and the connections that they approved."""
    ended = call("access.revoke", name=name)
    if as_json:
        print_json(ended)
        return
    for grant in ended:
        say(f"Revoked the {KINDS[grant['kind']]} ", bold(grant["name"]), ".")


def open_console(
    only_print: Annotated[bool, typer.Option("--print", help="Print the link instead of opening a browser.")] = False,
    as_json: Json = False,
) -> None:
    """Open the console, with a link that signs you in once."""
    import webbrowser

    link = call("access.open_console")
    if as_json:
        print_json(link)
        return
    say(link["url"])
    if not only_print and not webbrowser.open(link["url"]):
        say(f"No browser could be opened. Visit the link by {local_time(link['expires_at'])}.", err=True)


def invite(
    name: Annotated[str, typer.Argument(help="The person's name, as runs and comments will show it.")],
    admin: Annotated[bool, typer.Option("--admin", help="Let them also edit, approve and grant access.")] = False,
    as_json: Json = False,
) -> None:
    """Make a sign-in link for a person. Members read, run and comment."""
    link = call("access.invite", name=name, admin=admin)
    if as_json:
        print_json(link)
        return
    say(link["url"])
    role = "an admin" if admin else "a member"
    say("It signs ", bold(link["name"]), f" in as {role}, once, until {local_time(link['expires_at'])}.", err=True)
    if link["url"].startswith(("http://127.", "http://localhost", "http://[::1]")):
        warn("The link works only on this machine. Set `public_url` under [server] to invite someone elsewhere.")

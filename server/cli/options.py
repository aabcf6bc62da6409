"""What commands share: the configuration that they work on, the daemon that serves it, and common options."""

import sys
from contextvars import ContextVar
from datetime import datetime
from pathlib import Path
from time import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from server.cli.output import MISUSED, fail
from server.local import LINE_LIMIT, Client, config_path

if TYPE_CHECKING:
    from scheduler.config.loading import Loaded
    from scheduler.config.settings import Settings

_chosen: ContextVar[str | None] = ContextVar("config", default=None)


def _choose(ctx: typer.Context, value: str | None) -> None:
    if value is not None or ctx.parent is None:
        _chosen.set(value)


# app.py gives this option to every command, so that it can stand before or after the command's name.
ConfigOption = Annotated[
    str | None,
    typer.Option(
        "--config",
        metavar="FILE",
        callback=_choose,
        expose_value=False,
        help="The configuration. Else $WATCHBILL_CONFIG, else config.toml in your configuration folder.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Limit = Annotated[int, typer.Option(min=1, metavar="N", help="Show at most this many.")]
Since = Annotated[
    str | None, typer.Option(metavar="TIME", help="How far back: a duration such as 2h, or a date and time.")
]


def config_file() -> Path:
    return Path(config_path(_chosen.get()))


def own_command(name: str) -> list[str]:
    """How another program runs one of our commands, whatever its PATH and its current folder."""
    beside_python = Path(sys.executable).with_name("watchbill")
    program = beside_python if beside_python.exists() else Path(sys.argv[0]).absolute()
    return [str(program), name, "--config", str(config_file())]


def client(start: bool = True) -> Client:
    return Client(str(config_file()), start=start)


def call(method: str, /, **arguments: Any) -> Any:
    """Ask a service of the daemon, which is started if need be. The answer is the service's view, as JSON."""
    with client() as daemon:
        return daemon.call(method, **arguments)


def listing(method: str, key: str, limit: int, /, **filters: Any) -> list[Any]:
    """Up to `limit` of what a service lists under `key`, however many pages that takes."""
    found: list[Any] = []
    cursor = None
    with client() as daemon:
        while len(found) < limit:
            page = daemon.call(method, **filters, limit=limit - len(found), cursor=cursor)
            found += page[key]
            if (cursor := page["next_cursor"]) is None:
                break
    return found


def text_or_stdin(text: str) -> str:
    """`-` stands for standard input. What is too long for the daemon is not read to its end."""
    return sys.stdin.buffer.read(LINE_LIMIT).decode("utf-8-sig", errors="replace") if text == "-" else text


def configuration() -> "tuple[Loaded, Settings]":
    """The file as it is now, for a command that works without the daemon."""
    from scheduler.config.loading import load

    loaded = load(config_file())
    if loaded.settings is None:
        fail("\n".join(map(str, loaded.problems)), MISUSED)
    return loaded, loaded.settings


def instant_since(text: str) -> float:
    """The instant that `--since` names. A time with no offset is this machine's."""
    from scheduler.config.values import parse_duration

    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        try:
            return time() - parse_duration(text.removesuffix("ago"))
        except ValueError:
            fail(f"--since takes a duration, such as 2h or 3d, or a time, such as 2027-03-23T09:00; not {text!r}.")

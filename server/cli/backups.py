"""`watchbill backup` and `watchbill restore`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from server import lock
from server.cli.options import Json, call, config_file, configuration
from server.cli.output import count, fail, print_json, say, short_path, warn


def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The file to write.")],
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    as_json: Json = False,
) -> None:
    """Copy the database to one private file, while work goes on. The configuration and .env are not in it."""
    written = call("backups.create", file=str(file.absolute()), overwrite=force)
    if as_json:
        print_json(written)
    else:
        say(f"Wrote {short_path(Path(written['file']))} ({written['bytes'] / 1e6:,.1f} MB), which only you can read.")


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file that `watchbill backup` wrote.")],
    as_json: Json = False,
) -> None:
    """Put a backup in the database's place, with the daemon stopped. The replaced database is kept."""
    from scheduler.service import backups

    _, settings = configuration()
    if settings.server.database_url:
        fail(backups.ON_POSTGRES)
    try:
        with lock.hold(settings.server.data_dir, config_file()):
            restored = backups.restore(file, settings.server.data_dir)
    except lock.Held as error:
        fail(f"Nothing was restored. {error}")
    if as_json:
        print_json(asdict(restored))
        return
    say(f"Restored {count(restored.runs, 'run')} from {file}.")
    if restored.replaced:
        say(f"The database that was there is kept as {short_path(Path(restored.replaced))}.")
    if restored.unfinished:
        warn(
            f"The backup has {count(restored.unfinished, 'unfinished run')}, which will go on at the next start and "
            "may repeat work done since. To look first, set observe_only = true under [server]."
        )

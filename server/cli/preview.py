"""`watchbill preview`: when a schedule would fire."""

from datetime import UTC, datetime
from time import time
from typing import Annotated

import typer

from server.cli.options import Json
from server.cli.output import bold, fail, print_json, say, table


def preview(
    cron: Annotated[str, typer.Argument(metavar="CRON", help='Five fields, in quotes: "0 9 * * mon-fri".')],
    timezone: Annotated[str, typer.Option(metavar="ZONE", help="An IANA zone, such as Europe/Berlin.")],
    after: Annotated[
        str | None, typer.Option(metavar="ISO", help="Start here instead of now. With no offset, it is in the zone.")
    ] = None,
    count: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="How many firings.")] = 5,
    as_json: Json = False,
) -> None:
    """Say a schedule in words, and list when it fires."""
    from scheduler.cron import Cron
    from scheduler.zones import ScheduleError, instant

    try:
        start = None if after is None else datetime.fromisoformat(after)
    except ValueError:
        fail(f"--after takes a date or time, such as 2027-03-23 or 2027-03-23T09:00:00Z; not {after!r}.")
    try:
        schedule = Cron.parse(cron, timezone)
        at = time() if start is None else instant(start, schedule.zone)
        firings = [datetime.fromtimestamp(at := schedule.next_after(at), UTC) for _ in range(count)]
    except ScheduleError as error:
        fail(str(error))

    if as_json:
        words = {"cron": schedule.expression, "description": schedule.describe(), "timezone": schedule.zone.key}
        print_json({**words, "next": [f"{firing:%Y-%m-%dT%H:%M:%SZ}" for firing in firings]})
        return
    say(bold(schedule.describe()), "\n")
    rows = ((f"{each.astimezone(schedule.zone):%a %Y-%m-%d %H:%M %Z}", f"{each:%a %Y-%m-%d %H:%M}") for each in firings)
    table((schedule.zone.key, "UTC"), rows)

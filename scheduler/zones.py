"""Time zones by name, and what a wall-clock time means when the clocks change."""

from bisect import bisect_left
from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError


class ScheduleError(ValueError):
    """A schedule or zone that cannot be used. The message gives the cause and the cure."""


def zone(name: str) -> ZoneInfo:
    """The IANA zone of that name, in any letter case."""
    wanted = name.strip().lower()
    if not wanted:
        raise ScheduleError("A schedule needs a timezone, such as 'Europe/Berlin' or 'UTC'.")
    if wanted not in _names():
        raise ScheduleError(f"{name[:60]!r} is not an IANA timezone. {_suggestion(wanted[:60])}")
    return _load(_names()[wanted])


@cache
def machine_zone() -> ZoneInfo:
    """This machine's zone, or UTC if it names none, as in a bare container."""
    from tzlocal import get_localzone_name

    try:
        return zone(get_localzone_name() or "UTC")
    except (ScheduleError, ZoneInfoNotFoundError):
        return zone("UTC")


def instants(local: datetime, zone: ZoneInfo) -> tuple[float, ...]:
    """Each instant at which the zone's clocks show `local`: none in a skipped hour, two in a repeated one."""
    first, second = _readings(local, zone)
    if first == second:
        return (first,)
    return (first, second) if first < second else ()


def instant(local: datetime, zone: ZoneInfo) -> float:
    """When the clocks first reach `local`, so the end of the gap if they skip it. An offset of its own wins."""
    if local.tzinfo is not None:
        return local.timestamp()
    first, second = _readings(local, zone)
    if first <= second:
        return first
    around = range(int(second), int(first) + 1)
    reached = bisect_left(around, local, key=lambda at: datetime.fromtimestamp(at, zone).replace(tzinfo=None))
    return float(around[reached])


def _readings(local: datetime, zone: ZoneInfo) -> tuple[float, float]:
    """`local` under the offsets before and after a clock change; the same twice if it is not within one."""
    return local.replace(tzinfo=zone, fold=0).timestamp(), local.replace(tzinfo=zone, fold=1).timestamp()


@cache
def _names() -> dict[str, str]:
    from importlib.resources import files

    return {name.lower(): name for name in files("tzdata").joinpath("zones").read_text("ascii").split()}


@cache
def _load(name: str) -> ZoneInfo:
    from importlib.resources import files

    # ZoneInfo(name) prefers the system's files, which may be years old and differ from one machine to the next.
    with files("tzdata").joinpath(f"zoneinfo/{name}").open("rb") as file:
        return ZoneInfo.from_file(file, key=name)


def _suggestion(wanted: str) -> str:
    from difflib import get_close_matches

    # Only places are offered: Etc/GMT+2 looks like the cure for "GMT+2" and is four hours away from it.
    places = {key: name for key, name in _names().items() if "/" in key and not key.startswith("etc/")}
    places |= {key.rpartition("/")[2]: name for key, name in places.items()}
    close = get_close_matches(wanted.replace(" ", "_"), places, n=1, cutoff=0.8)
    return f"Did you mean {places[close[0]]!r}?" if close else "Use a name such as 'Europe/Berlin' or 'UTC'."

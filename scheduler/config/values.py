"""Small values as people type them: fixed words, durations and tool patterns."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Self

BUILT_IN_TOOLSETS = ("board", "memory", "findings", "knowledge")
COMMAND = "command"  # the name under which an automation's command passes the gate


def fixed_word(text: str) -> str:
    """One spelling for `Run-Only`, `run only` and `run_only`."""
    return re.sub(r"[\s-]+", "_", text.strip().lower())


class Word(StrEnum):
    """One of a few fixed words, however it is typed."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        return next((word for word in cls if isinstance(value, str) and word == fixed_word(value)), None)


class Effect(Word):
    READ = "read"
    WRITE = "write"
    DESTRUCTIVE = "destructive"


class Mode(Word):
    CREATE_ISSUE = "create_issue"
    RUN_ONLY = "run_only"


class Occasion(Word):
    """What a notice can be about."""

    RESULT = "result"
    FAILURE = "failure"
    SKIPPED = "skipped"
    APPROVAL = "approval"
    NOTHING_FOUND = "nothing_found"


_UNITS = {
    name: seconds
    for seconds, names in {
        0.001: "ms msec millisecond milliseconds",
        1.0: "s sec secs second seconds",
        60.0: "m min mins minute minutes",
        3600.0: "h hr hrs hour hours",
        86400.0: "d day days",
        604800.0: "w wk wks week weeks",
        31536000.0: "y yr yrs year years",
    }.items()
    for name in names.split()
}
_LONGEST = 100 * _UNITS["y"]
_PART = re.compile(r"([0-9]{1,12}(?:\.[0-9]+)?)\s*([a-z]+)[\s,]*(?:and\s+)?")


def parse_duration(text: str) -> float:
    """The seconds in `90s`, `15 min` or `1h30m`. A bare number is refused, because its unit would be a guess."""
    rest, seconds, last_unit = text.strip().lower(), 0.0, float("inf")
    while (part := _PART.match(rest)) and (unit := _UNITS.get(part[2], last_unit)) < last_unit:
        rest, seconds, last_unit = rest[part.end() :], seconds + float(part[1]) * unit, unit
    if rest or not text.strip():
        raise ValueError(
            f'{text!r} is not a duration. Give a number and a unit, such as "90s", "15m", "1h30m" or "3d".'
        )
    if not 0 < seconds <= _LONGEST:
        raise ValueError(f"{text!r} is out of range. A duration is more than zero and at most 100 years.")
    return seconds


def format_duration(seconds: float) -> str:
    """The form that `parse_duration` reads, to the millisecond."""
    left, text = round(max(seconds, 0) * 1000), ""
    for unit in "dhm":
        count, left = divmod(left, int(_UNITS[unit]) * 1000)
        text += f"{count}{unit}" if count else ""
    return f"{text}{left / 1000:g}s" if left or not text else text


def is_built_in(tool_name: str | None) -> bool:
    return (tool_name or "").partition(".")[0] in BUILT_IN_TOOLSETS


def matches(patterns: Iterable[str], tool_name: str) -> bool:
    return any(fnmatchcase(tool_name, pattern) for pattern in patterns)


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing if no choice is close."""
    spellings = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), spellings, n=1)
    return f" Did you mean '{spellings[close[0]]}'?" if close else ""

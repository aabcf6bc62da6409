"""Writing to the terminal. All text passes through `inert`, so that nothing a run or payload holds can act on it."""

import json
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn

import typer

FAILED, MISUSED = 1, 2

# Control characters but tab and newline, and the marks that reorder text.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = {
    word: colour
    for colour, words in {
        "green": "succeeded done nothing_found applied accepted ok",
        "red": "failed source_unreachable blocked unknown refused",
        "yellow": "awaiting_input needs_decision unreported skipped proposed denied waiting paused in_review",
        "cyan": "queued running started approved in_progress",
    }.items()
    for word in words.split()
}
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


@dataclass(frozen=True, slots=True)
class Styled:
    text: str
    colour: str | None = None
    bold: bool | None = None
    dim: bool | None = None


def bold(text: str) -> Styled:
    return Styled(text, bold=True)


def dim(text: str) -> Styled:
    return Styled(text, dim=True)


def state(word: str) -> Styled:
    """A status, outcome or decision, in its colour."""
    return Styled(word, _COLOURS.get(word))


def inert(text: str) -> str:
    """Spell out what a terminal would otherwise obey."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def _render(part: object) -> str:
    if isinstance(part, Styled):
        return typer.style(inert(part.text), fg=part.colour, bold=part.bold, dim=part.dim)
    return inert(str(part))


def say(*parts: object, err: bool = False) -> None:
    """Print the parts side by side, as one line. Colour is dropped when it is not going to a terminal."""
    typer.echo("".join(map(_render, parts)), err=err)


def warn(message: str) -> None:
    say(Styled("Warning: ", "yellow", bold=True), message, err=True)


def complain(problems: Iterable[str], warnings: Iterable[str]) -> None:
    """List what a report found."""
    for problem in problems:
        say(Styled("Problem: ", "red", bold=True), problem)
    for warning in warnings:
        say(Styled("Warning: ", "yellow", bold=True), warning)


def fail(message: str, status: int = MISUSED) -> NoReturn:
    say(Styled("Error: ", "red", bold=True), message, err=True)
    raise typer.Exit(status)


def print_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "Nothing to show.") -> None:
    """One line a row, so that it can be searched. On a terminal, the last column is cut to fit."""
    lines = [[_cell(cell) for cell in row] for row in rows]
    if not lines:
        say(empty)
        return
    lines.insert(0, [dim(heading.upper()) for heading in headings])
    widths = [max(len(line[column].text) for line in lines) + 2 for column in range(len(headings) - 1)]
    room = max(shutil.get_terminal_size().columns - sum(widths), 30) if sys.stdout.isatty() else sys.maxsize
    for *cells, last in lines:
        padded = [
            part for cell, width in zip(cells, widths, strict=True) for part in (cell, " " * (width - len(cell.text)))
        ]
        say(*padded, Styled(shorten(last.text, room), last.colour, last.bold, last.dim))


def _cell(value: object) -> Styled:
    cell = value if isinstance(value, Styled) else Styled("-" if value is None else str(value))
    return Styled(" ".join(inert(cell.text).split()), cell.colour, cell.bold, cell.dim)


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(usd: float | None) -> str:
    if usd is None:
        return "unpriced"
    return f"${usd:.4f}" if 0 < usd < 0.1 else f"${usd:,.2f}"


def span(seconds: float) -> str:
    """A length of time, to its two largest units."""
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 10:
        return f"{seconds:.1f}s"
    left, parts = round(seconds), list[str]()
    for unit, size in _UNITS:
        number, left = divmod(left, size)
        if number or parts:
            parts.append(f"{number}{unit}" if number else "")
    return " ".join(parts[:2]).strip()


def ago(instant: str | None) -> str:
    """An ISO instant from where we stand: `5m ago` or `in 2h`."""
    if instant is None:
        return "-"
    seconds = (datetime.now(UTC) - datetime.fromisoformat(instant)).total_seconds()
    if 0 <= seconds < 10:
        return "just now"
    unit, size = next(((unit, size) for unit, size in _UNITS if abs(seconds) >= 1.5 * size), _UNITS[-1])
    distance = f"{abs(seconds) / size:.0f}{unit}"
    return f"{distance} ago" if seconds > 0 else f"in {distance}"


def local_time(instant: str) -> str:
    return f"{datetime.fromisoformat(instant).astimezone():%a %Y-%m-%d %H:%M %Z}"


def short_path(path: Path) -> str:
    return f"~/{path.relative_to(Path.home())}" if path.is_relative_to(Path.home()) else str(path)

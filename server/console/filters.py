"""How values are written on a page. Amounts, spans and colours are the terminal's, so that the two agree."""

import json
import re
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import lru_cache

from markupsafe import Markup, escape
from pydantic import JsonValue

from scheduler.cron import Cron
from scheduler.service.views import RunView
from server.cli.output import ago, count, dollars, shorten, span, state
from server.console.markdown import markdown

TONES: dict[str | None, str] = {"green": "good", "red": "bad", "yellow": "warn", "cyan": "info"}
OWN_TONES = {"sent": "good", "failing": "bad", "degraded": "warn", "pending": "info", "new": "info", "changed": "warn"}
LONGEST_INDENTED = 100_000
LABELS = {"awaiting_input": "Needs approval", "todo": "To do", "started": "Calling", "oauth": "OAuth", "ok": "OK"}


def prose(message: str) -> Markup:
    """One of Watchbill's own messages, with what it puts in backticks shown as code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(message))))


def label(word: str) -> str:
    return LABELS.get(word) or word.replace("_", " ").capitalize()


def tone(word: str) -> str:
    return OWN_TONES.get(word) or TONES.get(state(word).colour, "plain")


def badge(word: str) -> Markup:
    return Markup(f'<span class="badge {tone(word)}">{escape(label(word))}</span>')


def when(instant: str | None) -> Markup:
    """`5m ago`. The script adds the reader's own time as its title."""
    return Markup(f'<time datetime="{escape(instant)}">{ago(instant)}</time>' if instant else "")


def moment(instant: str) -> Markup:
    """A date and time, which the script turns into the reader's own zone."""
    return Markup(
        f'<time datetime="{escape(instant)}" data-local>{datetime.fromisoformat(instant):%a %d %b, %R} UTC</time>'
    )


def seconds(run: RunView) -> float | None:
    if not (run.started_at and run.finished_at):
        return None
    return (datetime.fromisoformat(run.finished_at) - datetime.fromisoformat(run.started_at)).total_seconds()


def exact(value: JsonValue) -> str:
    """A value as a person must see it to approve it: whole, and with what would hide or reorder text spelt out."""
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    return re.sub(r"[^\n\t -~]", lambda found: found[0] if found[0].isprintable() else ascii(found[0])[1:-1], text)


def compact(value: JsonValue) -> str:
    return json.dumps(value, ensure_ascii=False)


def indented(text: str) -> str:
    """A delivery's body, which is JSON unless it was unreadable."""
    try:
        return json.dumps(json.loads(text), indent=2, ensure_ascii=False) if len(text) < LONGEST_INDENTED else text
    except (ValueError, RecursionError):
        return text


def cadence(trigger: Mapping[str, JsonValue]) -> str:
    match trigger:
        case {"cron": str(cron), "timezone": str(timezone)}:
            return _in_words(cron, timezone)
        case {"after": list(sources)}:
            return f"After {', '.join(map(str, sources))}"
    others = {"schedule": "Once", "webhook": "On a webhook", "after": "After another automation"}
    return others.get(str(trigger["type"]), "On demand")


@lru_cache(1024)
def _in_words(cron: str, timezone: str) -> str:
    return f"{Cron.parse(cron, timezone).describe()} ({timezone})"


FILTERS: dict[str, Callable[..., object]] = {
    **{each.__name__: each for each in (prose, label, tone, badge, when, moment, seconds, exact, cadence)},
    **{each.__name__: each for each in (compact, indented, markdown, dollars, span, shorten)},
    "counted": count,
}

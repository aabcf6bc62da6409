"""The builder's controls: which key of the file each stands for, and how its value becomes text and back.

A control is named by its key's path. What a control cannot make sense of is passed on as typed, since the
configuration's own checks say best what is wrong with it.
"""

import json
import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from pydantic import JsonValue

from scheduler.config.values import fixed_word


@dataclass(frozen=True, slots=True)
class Control:
    show: Callable[[JsonValue], str]
    read: Callable[[str, JsonValue], JsonValue]  # given the text and the value so far; None takes the key out
    unset: JsonValue = None  # what is shown while the file does not say


Controls = Mapping[str, Control]


def items(value: JsonValue) -> list[JsonValue]:
    return value if isinstance(value, list) else [] if value is None else [value]


def lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


def _text(value: JsonValue) -> str:
    """As a browser will send it back, so that an untouched control compares equal."""
    text = value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
    return re.sub(r"\r\n?", "\n", text).replace("\0", "\ufffd")


def _line(value: JsonValue) -> str:
    return _text(value).replace("\n", " ").strip()


def _read_number(text: str, _: JsonValue) -> JsonValue:
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    return text.strip() or None


def _show_command(value: JsonValue) -> str:
    return _text([_line(part) if isinstance(part, int) else part for part in value] if items(value) is value else value)


def _read_command(text: str, _: JsonValue) -> JsonValue:
    if not re.match(r'\s*\[("|\s+"(\\.|[^"\\])*"\s*,)', text):  # the shell has a `[` of its own
        return text.strip() or None
    try:
        parts: JsonValue = json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError('This list is not complete. Write it like ["git", "log", "-5"].') from None
    return parts


def _read_choices(text: str, before: JsonValue) -> JsonValue:
    """Those that stay keep their place and their spelling."""
    chosen = {fixed_word(each): each for each in lines(text)}
    kept = [each for each in items(before) if chosen.pop(fixed_word(_line(each)), None)]
    return [*kept, *chosen.values()]


def _show_pairs(value: JsonValue) -> str:
    return "\n".join(f"{key} = {_line(item)}" for key, item in value.items()) if isinstance(value, dict) else ""


def _read_pairs(text: str, before: JsonValue) -> JsonValue:
    former, pairs = before if isinstance(before, dict) else {}, {}
    for line in lines(text):
        key, equals, value = (part.strip() for part in line.partition("="))
        if not (equals and re.fullmatch(r"\S+", key)) or key in pairs:
            raise ValueError(f"Write each line as NAME = value, with each name once. Correct `{line[:60]}`.")
        pairs[key] = former[key] if key in former and _line(former[key]) == value else value
    return pairs or None


def _show_json(value: JsonValue) -> str:
    return _text(value if value is None or isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False))


def _show_flag(value: JsonValue) -> str:
    return "on" if _line(value).lower() in ("true", "yes", "on", "1") else ""


LINE = Control(_line, lambda text, _: text.strip() or None)
TEXT = Control(_text, lambda text, _: text if text.strip() else None)
WORD = Control(lambda value: fixed_word(_line(value)), LINE.read)
NUMBER = Control(_line, _read_number)
FLAG = Control(_show_flag, lambda text, _: bool(text))
FLAG_ON = Control(_show_flag, FLAG.read, unset=True)
LIST = Control(lambda value: "\n".join(map(_line, items(value))), lambda text, _: [*lines(text)] or None)
OWN_LIST = Control(  # in place of one that is inherited, so that an empty list is not the same as none
    lambda value: "[]" if value == [] else LIST.show(value),
    lambda text, before: [] if text.strip() == "[]" else LIST.read(text, before),
)
CHOICES = Control(lambda value: "\n".join(sorted(map(_line, items(value)))), _read_choices)
WORDS = Control(lambda value: "\n".join(sorted(map(WORD.show, items(value)))), _read_choices)
PAIRS = Control(_show_pairs, _read_pairs)
COMMAND = Control(_show_command, _read_command)
JSON = Control(_show_json, lambda text, _: text.strip() or None)  # kept as text, since TOML has no null

_BUDGET = {"budget.steps": NUMBER, "budget.tokens": NUMBER, "budget.usd": NUMBER, "budget.time": LINE}
_PROMPTED = {"prompt": TEXT, "prompt_file": LINE, "model": LINE}
_GRANTS = ("tools", "skills")
_CONTRACT = {f"contract.{key}": TEXT for key in ("inputs", "output", "boundary", "stop_condition", "review")}

# The lists of tables, with the controls of one row.
ROWS: Mapping[str, Controls] = {
    "crew": {
        "name": LINE,
        **_PROMPTED,
        **dict.fromkeys(_GRANTS, OWN_LIST),
        **_BUDGET,
        "enabled": FLAG_ON,
        "observe_only": FLAG,
    },
    "webhook.filter": {"question": LINE, "choices": LIST, "pass_if": LIST},
}
CUSTOM_SIGNATURE = {
    "webhook.signature.header": LINE,
    "webhook.signature.prefix": LINE,
    "webhook.signature.encoding": WORD,
}


@dataclass(frozen=True, slots=True)
class Part:
    """Keys that belong together, and apply while the switch (`kind` or `trigger`) is at one of `positions`."""

    switch: str
    positions: tuple[str, ...]
    controls: Controls
    rows: str | None = None

    @property
    def keys(self) -> set[str]:
        return {path.partition(".")[0] for path in (*self.controls, self.rows) if path}


KINDS = ("prompt", "command", "scan", "crew")

PARTS = {
    "general": Part(
        "kind",
        KINDS,
        {
            **dict.fromkeys(("description", "default_context"), TEXT),
            **dict.fromkeys(("project", "title", "reviewer", "approval_timeout", "patience", "runtime"), LINE),
            **dict.fromkeys(("expose", "observe_only", "allow_destructive", "live_approval", "overlap"), FLAG),
            **dict.fromkeys(("daily_budget.usd", "daily_budget.tokens", "pause_after"), NUMBER),
            "mode": WORD,
            "approve": LIST,
            "notify": CHOICES,
            "notify_on": WORDS,
            **_BUDGET,
            "command": COMMAND,
            "cwd": LINE,
            "env": PAIRS,
        },
    ),
    "agent": Part(
        "kind", ("prompt", "crew"), {**_PROMPTED, **_CONTRACT, **dict.fromkeys((*_GRANTS, "requires"), LIST)}
    ),
    "crew": Part("kind", ("crew",), {}, rows="crew"),
    "output": Part("kind", ("prompt", "command", "crew"), {"command_effect": WORD, "only_if_changed": FLAG}),
    "scan": Part(
        "kind", ("scan",), {"scan.items": LINE, "scan.key": LINE, "scan.compare": LIST, "scan.detectors": PAIRS}
    ),
    "schedule": Part("trigger", ("schedule",), {"schedule.catch_up": FLAG_ON}),
    "webhook": Part(
        "trigger",
        ("webhook",),
        {
            **{f"webhook.{key}": LINE for key in ("secret", "dedupe", "schema_file", "example_file")},
            "webhook.events": LIST,
            "webhook.when": TEXT,
            "webhook.payload": WORD,
            "webhook.fields": LIST,
            "webhook.schema": JSON,
            "webhook.example": JSON,
        },
        rows="webhook.filter",
    ),
    "after": Part("trigger", ("after",), {"after": LIST, "batch": NUMBER}),
}

"""An automation's table as a form, and the form's edits as a table.

The page carries what each control first showed. Only a control that differs from that touches the table, so every
other key stays as it is written, and an edit can be laid over a file that has changed meanwhile.
"""

import re
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field

from pydantic import JsonValue

from scheduler.config.settings import Defaults
from scheduler.service.editing import HIDDEN
from server.console import builder_schedule
from server.console.builder_fields import CUSTOM_SIGNATURE, PARTS, ROWS, WORD, Controls, Part, items, lines

Keys = dict[str, JsonValue]
Values = dict[str, str]  # by the control's name; several values are lines

SIGNATURE = "webhook.signature"
CUSTOM = "custom"
_MISSING = {
    "prompt": ("prompt", "Write the prompt, or name a prompt file."),
    "command": ("command", "Write the command."),
    "scan": ("command", "Write the command whose output is scanned."),
    "crew": ("crew", "Add at least one member."),
    "after": ("after", "Name the automation that this one follows."),
}


@dataclass(slots=True)
class Form:
    shown: Values
    values: Values
    errors: dict[str, str] = field(default_factory=dict)  # by control
    strays: dict[str, str] = field(default_factory=dict)  # wrong keys that no control can take out, by path
    problems: list[str] = field(default_factory=list)  # those that are about no key of this automation
    written: Keys = field(default_factory=dict)

    @classmethod
    def of(cls, table: Keys, defaults: Defaults) -> "Form":
        shown = _show(table, defaults)
        return cls(shown, dict(shown), written=table)

    def text(self, name: str) -> str:
        return self.values.get(name, "")

    def lines(self, name: str) -> list[str]:
        return lines(self.text(name))

    def changed(self, name: str) -> bool:
        return self.text(name) != self.shown.get(name, "")

    @property
    def edits(self) -> set[str]:
        """A box that was unticked is not posted at all, so what was shown counts too."""
        return set(filter(self.changed, {*self.values, *self.shown}))

    def uses(self, name: str) -> bool:
        """Whether the file has any of a part's keys."""
        return any(self.shown.get(path) for path in (*PARTS[name].controls, PARTS[name].rows) if path)

    def positions(self, name: str) -> tuple[str, ...]:
        """Where a part applies. Keys that the file has beside an unusual kind stay in view, and so stay."""
        part = PARTS[name]
        return (*part.positions, self.shown["kind"]) if self.uses(name) and part.switch == "kind" else part.positions

    def applies(self, name: str) -> bool:
        return self.text(PARTS[name].switch) in self.positions(name)

    def edited(self, written: Keys) -> Keys:
        """The table with this form's edits. What cannot be applied is added to `errors`."""
        self.written, table = written, deepcopy(written)
        for path in self.lines("discard"):
            _put(table, path, None)
        for name, part in PARTS.items():
            if self.applies(name):
                self._apply_part(name, part, table)
            elif self.changed(part.switch):
                for key in part.keys:
                    table.pop(key, None)
        for position in (self.text("kind"), self.text("trigger")):
            key, message = _MISSING.get(position, ("", ""))
            if key and not (table.get(key) or table.get(f"{key}_file")):
                self.errors.setdefault(key, message)
        return table

    def over(self, newer: "Form") -> "Form":
        """These edits on top of a file that has changed. Where both changed a control, it is marked."""
        mine = self.edits
        for name, part in PARTS.items():  # an edit in a part that no longer applies would be dropped unseen
            is_edited = any(each.partition(".")[0] in part.keys for each in mine)
            if is_edited and self.applies(name) and not newer.applies(name):
                mine.add(part.switch)
        # Rows are known by their places, and a schedule's modes must agree, so each of these is taken whole.
        for group in (*ROWS, "schedule"):
            if any(_within(name, group) for name in mine):
                mine.update(name for name in {*self.values, *newer.values} if _within(name, group))
        for name in mine:
            theirs = newer.shown.get(name, "")
            newer.values[name] = self.text(name)
            if theirs not in (self.shown.get(name, ""), self.text(name)):
                now = f"now says `{' '.join(theirs.split())[:200]}`" if theirs else "now has nothing"
                newer.errors[name] = f"The file {now} here. Saving again replaces that."
        return newer

    def mark(self, key: str, message: str) -> None:
        """`key` is a path within the automation, such as crew[1].tools[0]."""
        for rows in ROWS:
            if (found := re.match(rf"{re.escape(rows)}\[(\d+)\]", key)) and int(found[1]) < len(self.lines(rows)):
                key = f"{rows}.{self.lines(rows)[int(found[1])]}{key[found.end() :]}"
        key = re.sub(r"\[\d+\]", "", key)
        key = next((table for table in ("env", "scan.detectors") if _within(key, table)), key)
        if key in self._controls():
            self.errors[key] = f"{self.errors.get(key, '')} {message}".strip()
            if _get(self.written, key) is not None and not (self.text(key) or self.changed(key)):
                self.strays[key] = ""  # its control is empty already, so emptying it says nothing
        elif key:
            self.strays[key] = message
        else:
            self.problems.append(message)

    def _controls(self) -> Iterator[str]:
        yield from (SIGNATURE, *CUSTOM_SIGNATURE, *ROWS, "schedule.timezone")
        yield from (f"schedule.{key}" for key in builder_schedule.MODES.get(self.text("schedule.mode"), ()))
        for name, part in PARTS.items():
            yield from part.controls if self.applies(name) else ()
        for rows, controls in ROWS.items():
            yield from (f"{rows}.{row}.{path}" for row in self.lines(rows) for path in controls)

    def _apply_part(self, name: str, part: Part, table: Keys) -> None:
        if name == "schedule":
            try:
                table[name] = builder_schedule.edited(table.get(name), self.shown, self.values)
            except builder_schedule.Incomplete as error:
                self.errors[error.control] = str(error)
        self._apply(part.controls, table)
        if part.rows:
            self._apply_rows(part.rows, table)
        if name == "webhook":
            self._apply_signature(table)
        if name in ("webhook", "scan"):  # their presence says something, even with no key
            table.setdefault(name, {})

    def _apply(self, controls: Controls, table: Keys, prefix: str = "") -> None:
        for path, control in controls.items():
            name = prefix + path
            is_new = bool(prefix) and name not in self.shown
            if self.text(name) != control.show(control.unset) if is_new else self.changed(name):
                try:
                    _put(table, path, control.read(self.text(name), _get(table, path)))
                except ValueError as error:
                    self.errors[name] = str(error)

    def _apply_rows(self, path: str, table: Keys) -> None:
        former = {str(place): row for place, row in enumerate(items(_get(table, path))) if isinstance(row, dict)}
        rows: list[JsonValue] = []
        for label in self.lines(path):
            rows.append(row := dict(former.get(label, {})))
            self._apply(ROWS[path], row, f"{path}.{label}.")
        if any(_within(name, path) for name in self.edits):
            _put(table, path, rows or None)

    def _apply_signature(self, table: Keys) -> None:
        sender = self.text(SIGNATURE)
        if self.changed(SIGNATURE):
            _put(table, SIGNATURE, {} if sender == CUSTOM else sender or None)
            if not sender:
                _put(table, "webhook.secret", None)
        if sender == CUSTOM:
            self._apply(CUSTOM_SIGNATURE, table)


def _show(table: Keys, defaults: Defaults) -> Values:
    inherited: Keys = {"notify": [*defaults.notify], "notify_on": [*defaults.notify_on]}
    values = builder_schedule.show(table.get("schedule")) | _show_controls(CUSTOM_SIGNATURE, table)
    for part in PARTS.values():
        values |= _show_controls(part.controls, inherited | table)
    for path, controls in ROWS.items():
        rows = items(_get(table, path))
        values[path] = "\n".join(map(str, range(len(rows))))
        for place, row in enumerate(rows):
            values |= _show_controls(controls, row, f"{path}.{place}.")
    signature = _get(table, SIGNATURE)
    values[SIGNATURE] = CUSTOM if isinstance(signature, dict) else WORD.show(signature)
    if values["webhook.secret"] == HIDDEN:  # the control stays empty, and while it does, the secret stays
        values |= {"webhook.secret": "", "has_secret": "on"}
    kinds = {"crew": "crew", "scan": "scan", "prompt": "prompt", "prompt_file": "prompt", "command": "command"}
    values["kind"] = next((kind for key, kind in kinds.items() if key in table), "prompt")
    triggers = [key for key in ("schedule", "webhook", "after") if table.get(key, []) != []]
    values["trigger"] = next(iter(triggers), "on_demand")
    return values


def _show_controls(controls: Controls, table: JsonValue, prefix: str = "") -> Values:
    written = {path: _get(table, path) for path in controls}
    return {
        prefix + path: control.show(control.unset if written[path] is None else written[path])
        for path, control in controls.items()
    }


def _within(name: str, group: str) -> bool:
    return name == group or name.startswith(f"{group}.")


def _get(value: JsonValue, path: str) -> JsonValue:
    for key in path.split("."):
        if isinstance(value, list):
            value = {str(place): row for place, row in enumerate(value)}
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _put(table: Keys, path: str, value: JsonValue) -> None:
    """None takes the key out, and with it a table that is left empty."""
    key, _, rest = path.partition(".")
    inner = table.get(key)
    if rest and isinstance(inner, list):
        place, _, rest = rest.partition(".")
        for row in (row for index, row in enumerate(inner) if str(index) == place and isinstance(row, dict)):
            _put(row, rest, value)
        return
    if rest:
        inner = inner if isinstance(inner, dict) else {}
        _put(inner, rest, value)
        value = inner or None
    if value is None:
        table.pop(key, None)
    else:
        table[key] = value

"""What is wrong with a configuration, told by file, key and cure."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from scheduler.config.values import nearest
from scheduler.errors import NotReady

M = TypeVar("M", bound=BaseModel)
Location = tuple[str | int, ...]

_WANTED = {
    "string": "text in quotes",
    "bool": "true or false",
    "int": "a whole number",
    "float": "a number",
    "finite": "a number",
    "dict": "a table",
    "model": "a table",
}
_BOUNDS = {"gt": "more than", "ge": "at least", "lt": "less than", "le": "at most"}
_MISSING = {
    "timezone": 'A schedule needs its zone. Add one, such as timezone = "Europe/Berlin" or "UTC".',
    "key": 'A scan needs the path to what identifies an item. Add one, such as key = "id".',
}


@dataclass(frozen=True, slots=True)
class Problem:
    file: Path
    key: str  # "" if it concerns the whole file
    message: str
    automation: str | None = None

    def __str__(self) -> str:
        return f"{self.file}: {self.key}: {self.message}" if self.key else f"{self.file}: {self.message}"


@dataclass(frozen=True, slots=True)
class Report:
    """Collects the problems of one table, so that reading goes on and all are told at once."""

    file: Path
    key: str = ""
    automation: str | None = None
    problems: list[Problem] = field(default_factory=list)

    def within(self, key: str, automation: str | None = None) -> "Report":
        return Report(self.file, self._full(key), automation or self.automation, self.problems)

    def add(self, key: str, message: str) -> None:
        self.problems.append(Problem(self.file, self._full(key), message, self.automation))

    @contextmanager
    def at(self, key: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, NotReady) as error:
            self.add(key, str(error))

    def validate(self, model: type[M], table: object) -> M | None:
        """Report each mistake, and return what is left without them, so that the rest can be checked too."""
        try:
            return model.model_validate(table)
        except ValidationError as invalid:
            errors = invalid.errors()
        for error in errors:
            key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in _written(table, error))
            self.add(key.removeprefix("."), _explain(model, error))
        while all(locations := {_offender(table, error) for error in errors}):
            table = _without(table, locations)
            try:
                return model.model_validate(table)
            except ValidationError as invalid:
                errors = invalid.errors()
        return None

    def _full(self, key: str) -> str:
        return f"{self.key}.{key}" if self.key and key else self.key or key


def _written(value: object, error: ErrorDetails) -> Location:
    """The error's location, less the steps that are not in the file, such as the index of a lone string."""
    steps: list[str | int] = []
    for part in error["loc"]:
        if isinstance(value, dict) and isinstance(part, str) and part != "[key]":
            value = value.get(part)
            steps.append(part)
        elif isinstance(value, list) and isinstance(part, int):
            value = value[part]
            steps.append(part)
    return tuple(steps)


def _offender(table: object, error: ErrorDetails) -> Location:
    """The key to leave out. An item takes its list with it, and a missing key its table."""
    location = _written(table, error)[: -1 if error["type"] == "missing" else None]
    while location and isinstance(location[-1], int):
        location = location[:-1]
    return location


def _without(value: object, locations: set[Location], here: Location = ()) -> object:
    if isinstance(value, dict):
        kept = (key for key in value if (*here, key) not in locations)
        return {key: _without(value[key], locations, (*here, key)) for key in kept}
    if isinstance(value, list):
        return [_without(item, locations, (*here, index)) for index, item in enumerate(value)]
    return value


def _explain(model: type[BaseModel], error: ErrorDetails) -> str:
    kind, context = error["type"], error.get("ctx", {})
    if kind == "value_error":
        return str(context["error"])
    if kind == "extra_forbidden":
        return _unknown_key(model, error["loc"])
    if kind == "missing":
        return _MISSING.get(str(error["loc"][-1]), "This key is required. Add it.")
    if kind == "enum":
        choices = str(context["expected"])
        return f"It must be {choices}.{nearest(str(error['input']), choices.split(chr(39))[1::2])}"
    if bound := next(iter(_BOUNDS.keys() & context.keys()), None):
        return f"It must be {_BOUNDS[bound]} {context[bound]}."
    wanted = _WANTED.get(kind.partition("_")[0])
    return f"It must be {wanted}." if wanted else f"{error['msg']}."


def _unknown_key(model: type[BaseModel], location: Location) -> str:
    *parents, key = (part for part in location if isinstance(part, str))
    outer, keys = {}, _keys(model)
    for parent in parents:
        outer, keys = dict(keys), _keys(keys[parent])
    if key in outer:
        return f"This key does not belong in {parents[-1]}. Move it up, above that table's header."
    if home := next((name for name, annotation in keys.items() if key in _keys(annotation)), None):
        return f"This key belongs in the table '{home}'. Move it there."
    return f"There is no such key.{nearest(key, keys) or ' Use one of: ' + ', '.join(sorted(keys)) + '.'}"


def _keys(annotation: object) -> Mapping[str, object]:
    """The keys of the table that an annotation holds, however it is wrapped."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return {info.alias or name: info.annotation for name, info in annotation.model_fields.items()}
    return next(filter(None, map(_keys, get_args(annotation))), {})

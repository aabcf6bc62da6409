"""Text that the owner did not write reaches the model as data, a page at a time."""

import re

from pydantic import Field

from scheduler.config.values import Effect
from scheduler.errors import NotFound
from scheduler.tools.builtin import Builtin, Parameters, Scope
from storage import steps
from storage.database import Tx

PAGE = 30_000
TAG = "untrusted-data"
_OWN_TAG = re.compile(rf"<(?=[\s/]*{TAG})", re.IGNORECASE)


def as_data(source: str, text: str) -> str:
    """Wrap text in a tag that it cannot close."""
    source = re.sub(r"[^\w .-]", "_", source)
    return f'<{TAG} source="{source}">\n{_OWN_TAG.sub("&lt;", text)}\n</{TAG}>'


def first_page(source: str, text: str, step: int) -> str:
    data = as_data(source, text[:PAGE])
    if len(text) <= PAGE:
        return data
    return f"{data}\nThis is page 1 of {_count(text)}. For the others, call read_page with step={step}."


def _count(text: str) -> int:
    return -(-len(text) // PAGE)


class Place(Parameters):
    step: int = Field(ge=1, le=2**31)
    page: int = Field(ge=1)


def _read_page(tx: Tx, scope: Scope, place: Place) -> str:
    """Read another page of a long result."""
    step = steps.get(tx, scope.run.id, place.step)
    if step is None or step.agent != scope.agent.name:
        raise NotFound(f"You have no step {place.step}.")
    if place.page > _count(step.text):
        raise NotFound(f"Step {place.step} has {_count(step.text)} pages.")
    return step.text[(place.page - 1) * PAGE : place.page * PAGE]


READ_PAGE = Builtin("read_page", Effect.READ, Place, _read_page)

"""The templates' environment. Jinja and the Markdown parser are loaded with the first page, not with the daemon."""

from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import quote

from server import __version__

if TYPE_CHECKING:
    from jinja2 import Environment


def address(automation: str) -> str:
    """/automations/new is the builder, so an automation of that name is found with a slash after it."""
    return f"/automations/{quote(automation, safe='')}{'/' * (automation == 'new')}"


@cache
def templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from server.console.filters import FILTERS

    environment = Environment(
        loader=PackageLoader("server.console"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(FILTERS, address=address)
    environment.globals["version"] = __version__
    return environment

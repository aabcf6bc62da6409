"""How values are written on a page."""

import re
from collections.abc import Callable

from markupsafe import Markup, escape


def prose(message: str) -> Markup:
    """One of Watchbill's own messages, with what it puts in backticks shown as code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(message))))


FILTERS: dict[str, Callable[..., object]] = {"prose": prose}

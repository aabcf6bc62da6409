"""What models and people write, as HTML that can run no script and fetch nothing."""

from functools import lru_cache

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markupsafe import Markup

LONGEST = 30_000  # parsing more would hold up the daemon, so a longer text is shown as it was written


def _fit_in(state: StateCore) -> None:
    for token in state.tokens:
        if token.type in ("heading_open", "heading_close"):  # the page's own headings rank higher
            token.tag = "h3" if token.tag in ("h1", "h2") else "h4"
        if style := token.attrs.pop("style", None):  # a column's alignment, which the security policy would block
            token.attrs["class"] = str(style).removeprefix("text-align:")
        for child in token.children or ():
            if child.type == "link_open":
                child.attrs["rel"] = "nofollow noreferrer"


_parser = MarkdownIt("js-default", {"breaks": True}).disable("image")
_parser.core.ruler.push("fit_in", _fit_in)
_rendered = lru_cache(128)(_parser.render)


def markdown(text: str) -> Markup:
    if len(text) > LONGEST:
        return Markup("<pre>{}</pre>").format(text)
    return Markup(f'<div class="markdown">{_rendered(text)}</div>')

"""Keeps the comments above a table's header with that header through an edit.

tomlkit counts them as the end of the table before, so it deletes them with that table, and adds new keys below them.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

Header = tuple[str, int]  # its text, and how many like it came before; the end of the file is ("", 0)

_TOKEN = re.compile(
    "|".join(
        (
            r'"""(?:\\[\s\S]|[^\\])*?"""(?!")',  # strings, whose lines may look like anything
            r"'''[\s\S]*?'''(?!')",
            r'"(?:\\.|[^"\\\n])*"',
            r"'[^'\n]*'",
            r"^(?P<above>(?:[ \t]*(?:#.*)?\n)*+)(?=[ \t]*(?P<header>\[[^#\n]*\])|\Z)",
            r"^(?:[ \t]*(?:#.*)?\n)++",
            r"#.*",
        )
    ),
    re.MULTILINE,
)
_OF_THE_TABLE_BEFORE = re.compile(r"(?:[ \t]*#.*\n)+(?=[ \t]*\n|\Z)|")


def detach(text: str) -> tuple[str, dict[Header, str]]:
    """The text without what stands above each header, and that. Comments that touch only the last key stay."""
    kept, position, comments = [], 0, {}
    for header, start, end in _headers(text):
        comments[header] = text[start:end]
        kept.append(text[position:start])
        position = end
    return "".join(kept) + text[position:], comments


def attach(text: str, comments: Mapping[Header, str]) -> str:
    """Put the comments back. Those of a header that has gone move to the next, since they may be about anything."""
    headers = list(_headers(text))
    present = {header for header, _, _ in headers}
    above, orphans = {}, ""
    for header, lines in comments.items():
        if header in present:
            above[header], orphans = orphans + lines, ""
        elif lines.strip():
            orphans += lines
    parts, position = [], 0
    for header, start, end in headers:
        parts += [text[position:start], above.get(header, "\n")]
        position = end
    return "".join(parts) + text[position:]


def _headers(text: str) -> Iterator[tuple[Header, int, int]]:
    """Each header, and lastly the end of the text, with the span of the comments and blank lines above it."""
    seen: Counter[str] = Counter()
    last_end = -1
    for token in _TOKEN.finditer(text):
        if token["above"] is None or token.end() == last_end:
            continue
        name, last_end = token["header"] or "", token.end()
        own = _OF_THE_TABLE_BEFORE.match(token["above"])
        yield (name, seen[name]), token.start() + (own.end() if own and token.start() else 0), last_end
        seen[name] += 1

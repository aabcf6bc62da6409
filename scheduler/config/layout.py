"""The layout of the file's text, which tomlkit does not keep well enough by itself.

It counts the comments above a header as the end of the table before, so it deletes them with that table. And it loses
its way in a table whose parts lie scattered, so it is given only the part that is being edited.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import pairwise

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
_BARE_KEY = re.compile(r"\[\[?\s*[a-z]")  # tells a header from a row of a nested list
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


def split(text: str, name: str) -> tuple[str, str, str]:
    """What comes before an automation's own tables, those tables, and the rest. A new one belongs at the end."""
    own = re.compile(rf"""\[\[?\s*automations\s*\.\s*(["']?){re.escape(name)}\1\s*[.\]]""")
    starts = [(end, header) for (header, _), _, end in _headers(text) if _BARE_KEY.match(header)]
    before = [text[: starts[0][0]] if starts else text]
    tables: list[str] = []
    after: list[str] = []
    for (start, header), (end, _) in pairwise([*starts, (len(text), "")]):
        if own.match(header):
            tables.append(text[start:end])
        else:
            (after if tables else before).append(text[start:end])
    return "".join(before), "".join(tables), "".join(after)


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

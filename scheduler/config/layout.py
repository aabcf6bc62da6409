"""The layout of the file's text, which tomlkit does not keep well enough by itself.

It counts the comments above a header as the end of the table before, so it deletes them with that table. And it loses
its way in a table whose parts lie scattered, so it is given only the part that is being edited. Nor can it
move an item of a list with its comment.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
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
_GAP = re.compile(r"(?:[\s,]|#.*)*")  # between the items of a list
_BESIDE = re.compile(r"\A[ \t]*?,?([ \t]*#.*)")
_ABOVE = re.compile(r"\n[ \t]*(?:#.*|(?=\n))")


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


def relist(text: str, former: Sequence[str], items: Sequence[tuple[int | None, str]]) -> str:
    """A list's text with other items. Each comes with its place among the `former`, and takes its comments along."""
    gaps, position = [], 1
    for item in (*former, "]"):
        gap = _GAP.match(text, position)
        assert gap
        gaps.append(gap[0])
        position = gap.end() + len(item)
    if not any("\n" in gap for gap in gaps):
        return f"[{gaps[0]}{', '.join(item for _, item in items)}{gaps[-1]}]"
    indent = next((_indent(gap) for gap in gaps[:-1] if "\n" in gap), "    ")
    beside, above = (["".join(pattern.findall(gap)) for gap in gaps] for pattern in (_BESIDE, _ABOVE))
    for gone in sorted({*range(len(former))} - {place for place, _ in items}):
        above[gone + 1] = above[gone] + above[gone + 1]
    lines = [
        f"\n{indent}{item}," if place is None else f"{above[place]}\n{indent}{item},{beside[place + 1]}"
        for place, item in items
    ]
    return f"[{beside[0]}{''.join(lines)}{above[-1]}\n{_indent(gaps[-1])}]"


def _indent(gap: str) -> str:
    return gap.rpartition("\n")[2].replace(",", "")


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

"""The words by which an issue can be found. A plain table, since the two databases share no full-text search."""

import re
import unicodedata
from itertools import islice

from storage.database import Tx

# Indexing happens in the writer's transaction, so it is bounded.
MAX_CHARACTERS = 50_000
MAX_WORDS = 2_000
LONGEST = 40

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and ideographs: each character is a word
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_ACCENT = re.compile("[\u0300-\u036f]")


def plain(text: str) -> str:
    """Without case or accents."""
    return _ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold())


def of(text: str) -> list[str]:
    """Each word once, plain and without its plural s."""
    found = dict.fromkeys(_WORD.findall(plain(text)))
    return list(dict.fromkeys((word.removesuffix("s") if len(word) > 3 else word)[:LONGEST] for word in found))


def add(tx: Tx, issue: int, text: str, guest: str = "") -> None:
    """`guest` is the automation that the text came from, if seeing the issue is not enough to see the text."""
    rows = [(word, issue, guest) for word in islice(of(text[:MAX_CHARACTERS]), MAX_WORDS)]
    tx.many("INSERT INTO issue_words (word, issue, guest) VALUES (?, ?, ?) ON CONFLICT DO NOTHING", rows)

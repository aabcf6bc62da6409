"""A project's knowledge: the text files in its listed folders, read when they are asked for."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from heapq import nlargest
from pathlib import Path
from string import ascii_letters, digits, punctuation
from typing import Self

from scheduler.config.files import Unreadable, read_bytes, text_of
from scheduler.config.settings import Settings
from scheduler.config.values import nearest
from scheduler.errors import NotFound, Refusal
from storage import words

MAX_FILES = 10_000
MAX_FILE_BYTES = 20_000_000
MAX_SEARCHED_BYTES = 100_000_000
BEST_FILES = 10
BEST_LINES = 3
EXCERPT = 240
_UNBROKEN = ascii_letters + digits + punctuation


@dataclass(frozen=True, slots=True)
class Hit:
    score: tuple[int, int]  # how many of the words occur, and how often
    name: str
    lines: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Results:
    best: list[Hit]
    matching: int
    unread: list[str]  # why each file that could not be searched was not


@dataclass(frozen=True, slots=True)
class Knowledge:
    roots: tuple[Path, ...]  # as listed; each is a folder or one file
    home: Path  # the configuration's folder
    real_roots: tuple[Path, ...]
    data_dir: Path

    @classmethod
    def of(cls, settings: Settings, project: str) -> Self:
        roots = settings.projects[project].knowledge if project in settings.projects else ()
        if not roots:
            raise NotFound(f"The project {project} has no knowledge. List its folders under [projects.{project}].")
        return cls(roots, settings.folder, tuple(map(_real, roots)), _real(settings.server.data_dir))

    def files(self) -> dict[str, Path]:
        """Every file that may be read, by its name. A missing folder is an error, and never an empty one."""
        found: dict[str, Path] = {}
        for root in self.roots:
            for path in self._walk(root):
                if self._allows(path):
                    found[self._name(path)] = path
                if len(found) > MAX_FILES:
                    raise Refusal(
                        f"The knowledge has over {MAX_FILES:,} files, which is the limit. List fewer folders."
                    )
        return found

    def read(self, name: str) -> str:
        """A file, named as a search shows it or from within a listed folder."""
        starts = (self.home, *self.roots, *(root.parent for root in self.roots))
        path = next((start / name for start in starts if self._allows(start / name)), None)
        if path is None:
            # What is off limits gets the same answer, so that nothing is learnt of it.
            raise NotFound(f"There is no file {name!r} in the knowledge.{nearest(name, self.files())}")
        return self._text(path)

    def search(self, wanted: Sequence[str]) -> Results:
        hits, unread, searched = list[Hit](), list[str](), 0
        for name, path in self.files().items():
            try:
                text = self._text(path)
            except Refusal as refusal:
                unread.append(str(refusal))
                continue
            if (searched := searched + len(text)) > MAX_SEARCHED_BYTES:
                limit = MAX_SEARCHED_BYTES // 10**6
                raise Refusal(f"The knowledge has over {limit} MB of text, too much to search. List fewer folders.")
            if hit := _match(name, text, wanted):
                hits.append(hit)
        return Results(nlargest(BEST_FILES, hits, key=lambda hit: hit.score), len(hits), unread)

    def _walk(self, root: Path) -> Iterator[Path]:
        def refuse(error: OSError) -> None:
            raise NotFound(f"The knowledge at {self._name(Path(error.filename))} cannot be read: {error.strerror}.")

        if os.path.isfile(root):  # noqa: PTH113
            yield root
            return
        for folder, folders, names in os.walk(root, onerror=refuse):
            visible = (name for name in folders if not name.startswith("."))
            folders[:] = sorted(name for name in visible if _real(Path(folder, name)) != self.data_dir)
            yield from (Path(folder, name) for name in sorted(names))

    def _allows(self, path: Path) -> bool:
        """Judged by where the path really leads, so that neither `..` nor a link gets out."""
        # Unlike Path.is_file, this does not raise for a name that is too long.
        if not os.path.isfile(path):  # noqa: PTH113
            return False
        real, secrets = _real(path), self.home / ".env"
        within = (real.relative_to(root).parts for root in self.real_roots if real.is_relative_to(root))
        # samefile also sees through a hard link, and through letter case where the file system ignores it.
        return (
            any(not any(part.startswith(".") for part in parts) for parts in within)
            and "env" not in real.name.lower().split(".")[1:]
            and not (secrets.exists() and real.samefile(secrets))
            and not any(folder.samefile(self.data_dir) for folder in real.parents)
        )

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self.home) if path.is_relative_to(self.home) else path)

    def _text(self, path: Path) -> str:
        name = self._name(path)
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise Refusal(f"{name} is larger than the limit of {MAX_FILE_BYTES // 10**6} MB.")
            return text_of(read_bytes(path))
        except (Unreadable, OSError) as error:
            raise Refusal(str(error)) from None
        except UnicodeDecodeError:
            raise Refusal(f"{name} is not UTF-8 text. Save it again as UTF-8 text or Markdown.") from None


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _match(name: str, text: str, wanted: Sequence[str]) -> Hit | None:
    plain_name, plain_text = words.plain(name), words.plain(text)
    counts = [plain_name.count(word) + plain_text.count(word) for word in wanted]
    if not any(counts):
        return None
    lines = enumerate(zip(text.split("\n"), plain_text.split("\n"), strict=True), 1)
    scored = ((sum(word in plain for word in wanted), -number, line, plain) for number, (line, plain) in lines)
    excerpts = []
    for _, place, line, plain in nlargest(BEST_LINES, (each for each in scored if each[0])):
        excerpts.append(f"{-place}: {_around(line, min(plain.find(word) for word in wanted if word in plain))}")
    return Hit((sum(map(bool, counts)), sum(counts)), name, tuple(excerpts))


def _around(line: str, match: int) -> str:
    """A word that is cut goes too: half of a secret would not be recognised and removed later."""
    start = max(match - EXCERPT // 2, 0)
    excerpt = line[start : start + EXCERPT]
    if start:
        excerpt = f"…{excerpt.lstrip(_UNBROKEN).lstrip()}"
    if start + EXCERPT < len(line):
        excerpt = f"{excerpt.rstrip(_UNBROKEN).rstrip()}…"
    return excerpt.strip()

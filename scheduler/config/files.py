"""Reads the files that make up a configuration, and remembers what each held."""

import hashlib
import os
import stat
from dataclasses import dataclass, field
from io import BytesIO, TextIOWrapper
from pathlib import Path

MAX_FILE_BYTES = 50_000_000


class Unreadable(ValueError):
    """A file cannot be used. The message says why."""


def read_bytes(path: Path) -> bytes:
    try:
        status = path.stat()
        # Reading a pipe or a device could block for ever.
        if not stat.S_ISREG(status.st_mode):
            raise Unreadable(f"{path} is not a file. Correct the path.")
        if status.st_size > MAX_FILE_BYTES:
            raise Unreadable(f"{path} is larger than the limit of {MAX_FILE_BYTES // 1_000_000} MB. Shorten it.")
        return path.read_bytes()
    except FileNotFoundError:
        raise Unreadable(f"{path} does not exist. Create it, or correct the path.") from None
    except OSError as error:
        raise Unreadable(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from None


def text_of(content: bytes) -> str:
    """Without a byte-order mark, and with every kind of line ending as a newline."""
    return TextIOWrapper(BytesIO(content), encoding="utf-8-sig").read()


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@dataclass(slots=True)
class Files:
    folder: Path
    digests: dict[Path, str] = field(default_factory=dict)  # "" for a file that could not be read
    _texts: dict[Path, str] = field(default_factory=dict)

    def locate(self, written: str | Path) -> Path:
        # Unlike Path.expanduser, this does not raise for a file whose name starts with ~.
        return self.folder / os.path.expanduser(written)  # noqa: PTH111

    def text(self, written: str | Path) -> str:
        path = self.locate(written)
        if path not in self._texts:
            self.digests[path] = ""
            content = read_bytes(path)
            self.digests[path] = digest_of(content)
            try:
                self._texts[path] = text_of(content)
            except UnicodeDecodeError:
                raise Unreadable(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
        return self._texts[path]

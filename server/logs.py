"""The daemon's log: rotated in the data folder, with secrets removed."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from logging.handlers import RotatingFileHandler
from pathlib import Path

FILE_BYTES = 5_000_000
OLD_FILES = 3


class Scrubbed(logging.Formatter):
    """Cleans the finished entry, so that tracebacks and other libraries' messages are covered too."""

    def __init__(self, scrub: Callable[[str], str]) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s", "%Y-%m-%dT%H:%M:%S%z")
        self.scrub = scrub

    def format(self, record: logging.LogRecord) -> str:
        return self.scrub(super().format(record))


@contextmanager
def logging_to(data_dir: Path, formatter: Scrubbed, terminal: bool) -> Iterator[None]:
    file = RotatingFileHandler(data_dir / "daemon.log", maxBytes=FILE_BYTES, backupCount=OLD_FILES, encoding="utf-8")
    handlers: list[logging.Handler] = [file]
    if terminal:
        handlers.append(logging.StreamHandler())
        handlers[-1].setLevel(logging.WARNING)
    logging.raiseExceptions = False  # on a full disk, logging would print the entry that it could not write, unscrubbed
    # Other libraries stay at WARNING: below that, HTTP clients log URLs, and some of those are credentials.
    for package in ("server", "scheduler", "storage"):
        logging.getLogger(package).setLevel(logging.INFO)
    for handler in handlers:
        handler.setFormatter(formatter)
        logging.root.addHandler(handler)
    try:
        yield
    finally:
        for handler in handlers:
            logging.root.removeHandler(handler)
            handler.close()

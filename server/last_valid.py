"""The last valid [server] section of each configuration file.

It says where the data is, so it cannot be kept there. With it, a daemon starts and keeps its stored schedules even when
the file is broken.
"""

import logging
import sys
from pathlib import Path

from pydantic import ValidationError

from scheduler.config.settings import Server
from server.local import config_key

logger = logging.getLogger(__name__)


def recall(config: Path) -> Server | None:
    try:
        server = Server.model_validate_json(_file(config).read_bytes())
    except (OSError, ValidationError):
        return None
    return server if server.data_dir.is_dir() else None


def remember(config: Path, server: Server) -> None:
    if recall(config) == server:
        return
    file = _file(config)
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = file.with_suffix(".new")
        draft.touch(mode=0o600)
        draft.write_text(server.model_dump_json(exclude_none=True), encoding="utf-8")
        draft.replace(file)
    except OSError as error:
        logger.warning("Cannot write %s (%s), so a broken %s would stop the next start.", file, error.strerror, config)


def _file(config: Path) -> Path:
    # XDG_STATE_HOME is ignored, because a daemon that is started on demand never sees it.
    folder = "Library/Application Support" if sys.platform == "darwin" else ".local/state"
    return Path.home() / folder / "watchbill" / "servers" / f"{config_key(config)}.json"

"""The test's side of connector_server.py: how to start it, and what it has seen and done."""

import json
import subprocess
import sys
from contextlib import contextmanager

from tests.support import connector_server


class Connector:
    """Each process that is started from `toml` or `served` shares this folder."""

    def __init__(self, folder):
        self.folder = folder
        self.command = [sys.executable, "-IS", connector_server.__file__, str(folder)]

    def toml(self, name="crm", url=None):
        """The `[connectors.NAME]` table. More of its keys may follow."""
        local = f"command = {json.dumps(self.command[0])}\nargs = {json.dumps(self.command[1:])}"
        return f"\n[connectors.{name}]\n" + (f'url = "{url}"' if url else local) + "\n"

    @contextmanager
    def served(self, port=0):
        """Serve over HTTP, and yield the URL."""
        with subprocess.Popen([*self.command, str(port)], stdout=subprocess.PIPE, text=True, env={}) as process:
            try:
                yield process.stdout.readline().strip()
            finally:
                process.kill()

    @property
    def calls(self):
        """Of (tool, arguments)."""
        return [tuple(entry) for entry in self._entries("calls.log")]

    @property
    def writes(self):
        """The text of each change."""
        return self._entries("writes.log")

    @property
    def pids(self):
        """One for each start."""
        return self._entries("starts.log")

    @property
    def methods(self):
        """Of every message but the calls."""
        return self._entries("methods.log")

    def release(self, name):
        (self.folder / f"{name}.released").touch()

    def _entries(self, name):
        log = self.folder / name
        return [json.loads(line) for line in log.read_text().split("\n")[:-1]] if log.exists() else []

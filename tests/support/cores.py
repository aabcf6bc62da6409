"""The core inside the test's own process, on a clock that the test moves."""

from contextlib import asynccontextmanager

from tests.support.clock import FakeClock
from tests.support.instance import save_config


class Cores:
    """`async with cores.open(text) as core`. Opening again is a restart, on the same data and the same clock."""

    def __init__(self, folder):
        self.folder = folder
        self.config = folder / "config.toml"
        self.clock = FakeClock()

    @asynccontextmanager
    async def open(self, text=None, server=""):
        from scheduler.config.loading import load
        from scheduler.service.core import open_core

        if text is not None:
            save_config(self.config, text, server)
        loaded = load(self.config)
        assert text is None or not loaded.problems, "\n".join(map(str, loaded.problems))
        loaded.settings.server.data_dir.mkdir(mode=0o700, exist_ok=True)
        async with open_core(loaded, loaded.settings.server, None, self.clock) as core:
            yield core

    async def edit(self, core, text, server=""):
        """Save the file, which may be broken, and return once it is registered."""
        save_config(self.config, text, server)
        await core.reload()

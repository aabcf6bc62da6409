"""The core inside the test's own process, on a clock that the test moves."""

from contextlib import asynccontextmanager

from tests.support.clock import FakeClock
from tests.support.instance import save_config


class Cores:
    """`async with cores.open(text) as core`. Opening again is a restart, on the same data and the same clock."""

    def __init__(self, folder, database_url=None):
        """With a URL, the same core keeps its state in PostgreSQL."""
        self.database_url = database_url
        self.folder = folder
        self.config = folder / "config.toml"
        self.clock = FakeClock()

    @asynccontextmanager
    async def open(self, text=None, server=""):
        from scheduler.config.loading import load
        from scheduler.service.core import Core, assemble

        if text is not None:
            save_config(self.config, text, server)
        loaded = load(self.config)
        assert text is None or not loaded.problems, "\n".join(map(str, loaded.problems))
        data_dir = loaded.settings.server.data_dir if loaded.settings else self.config.with_suffix(".state")
        async with self.store(data_dir) as store, assemble(Core, store, loaded, data_dir, None, self.clock) as core:
            yield core

    @asynccontextmanager
    async def store(self, data_dir=None):
        """The store alone."""
        from storage.store import Store

        data_dir = data_dir or self.config.with_suffix(".state")
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.database_url:
            from storage.postgres import Postgres

            async with Postgres.open(self.database_url) as database:
                yield Store(database, self.clock.now, database.signals)
        else:
            from storage.sqlite import FILE_NAME, Sqlite

            async with Sqlite.open(data_dir / FILE_NAME) as database:
                yield Store(database, self.clock.now)

    async def edit(self, core, text, server=""):
        """Save the file, which may be broken, and return once it is registered."""
        save_config(self.config, text, server)
        await core.reload()

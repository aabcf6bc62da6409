"""Starting the daemon: which [server] section, the lock, the log, and the exit status."""

import gc
import logging
import resource
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from server import lock, logs
from server.local import DaemonError, socket_path

OPEN_FILES = 10_240  # each running command holds several, and macOS starts a process with 256

logger = logging.getLogger(__name__)


def serve(config: Path, on_demand: Callable[[], None] | None = None) -> int:
    """Run until stopped. A daemon that is started `on_demand` calls it when ready, and exits when long idle."""
    gc.disable()  # the imports make a great many objects and no garbage
    from scheduler.config.loading import load
    from scheduler.config.secrets import Scrubber
    from server import last_valid

    loaded = load(config)
    gc.collect()  # reading the file does leave some, and the imports to come can use its room
    server = loaded.settings.server if loaded.settings else last_valid.recall(config)
    if server is None:
        return _refuse("\n".join(map(str, loaded.problems)), 2)
    with ExitStack() as stack:
        try:
            socket_path(config)  # refuses a folder that is not private
            held = stack.enter_context(lock.hold(server.data_dir, config))
            formatter = logs.Scrubbed(Scrubber.of(loaded.environment, loaded.settings, loaded.automations))
            stack.enter_context(logs.logging_to(server.data_dir, formatter, terminal=on_demand is None))
        except (lock.Held, DaemonError) as error:
            return _refuse(str(error), 1 if isinstance(error, lock.AlreadyRunning) else 2)
        except OSError as error:
            cure = "Set data_dir under [server] to a folder of your own."
            return _refuse(f"Cannot use the data folder {server.data_dir}: {error.strerror}. {cure}", 2)
        allow_open_files()

        # Only the lock's winner pays for these.
        import uvloop

        from scheduler.errors import NotReady
        from scheduler.service.core import open_core
        from server.serving import Daemon
        from storage.database import StoreError

        async def run() -> int:
            try:
                async with open_core(loaded, server, held) as core:
                    formatter.scrub = lambda text: core.scrub(text)  # the core's changes with the file
                    async with Daemon(core, held, on_demand is not None).open() as daemon:
                        gc.freeze()
                        gc.enable()
                        (on_demand or daemon.announce)()
                        await daemon.run()
            except (NotReady, StoreError) as error:
                logger.info("Cannot serve: %s", error)
                return _refuse(formatter.scrub(str(error)), 2)
            except Exception as error:
                logger.exception("The daemon failed.")
                return _refuse(formatter.scrub(f"{error!r}. See {server.data_dir / 'daemon.log'}."), 1)
            logger.info("Stopped.")
            return 0

        return uvloop.run(run())


def _refuse(reason: str, status: int) -> int:
    print(reason, file=sys.stderr)
    return status


def allow_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < OPEN_FILES:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, OPEN_FILES) if hard > 0 else OPEN_FILES, hard))

"""`watchbill worker` and `watchbill move-to-postgres`."""

import asyncio
import logging
import signal
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from server import lock
from server.cli.options import Json, config_file, configuration
from server.cli.output import count, fail, print_json, say, short_path

if TYPE_CHECKING:
    from scheduler.config.loading import Loaded
    from scheduler.config.settings import Server

T = TypeVar("T")


def worker(
    runtime: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Take the automations with this runtime. Repeat it for several."),
    ] = None,
) -> None:
    """Execute a cluster's runs on this machine, with the secrets that it has. The runtime is `default` unless named."""
    from pydantic import TypeAdapter, ValidationError

    from scheduler.config.fields import Name

    try:
        runtimes = TypeAdapter(list[Name]).validate_python(runtime or ["default"])
    except ValidationError as error:
        fail(f"--runtime: {error.errors()[0]['msg'].removeprefix('Value error, ')}")
    loaded, server = _cluster()
    _run(_work(loaded, server, runtimes))


async def _work(loaded: "Loaded", server: "Server", runtimes: list[str]) -> None:
    from scheduler.config.secrets import Scrubber
    from scheduler.service.cluster import open_worker
    from server.daemon import allow_open_files
    from server.logs import Scrubbed

    allow_open_files()
    formatter, terminal = Scrubbed(Scrubber.of(loaded.environment, loaded.settings, ())), logging.StreamHandler()
    terminal.setFormatter(formatter)
    logging.root.addHandler(terminal)
    for package in ("scheduler", "storage"):
        logging.getLogger(package).setLevel(logging.INFO)
    async with open_worker(loaded, server, runtimes) as core:
        formatter.scrub = lambda text: core.scrub(text)  # the core's changes with the definitions
        stopping = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        print(f"Watchbill is working for {', '.join(runtimes)}", flush=True)
        await stopping.wait()
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C cuts off the calls in flight


def move_to_postgres(as_json: Json = False) -> None:
    """Move everything from SQLite into the empty database that database_url names, with the daemon stopped."""
    loaded, server = _cluster()
    from scheduler.service import cluster

    url = loaded.environment.expand(server.database_url or "")
    try:
        with lock.hold(server.data_dir, config_file()):
            rows = _run(cluster.move_to_postgres(server.data_dir, url))
    except lock.Held as error:
        fail(f"Nothing was moved. {error}")
    kept = server.data_dir / cluster.MOVED
    if as_json:
        print_json({"rows": rows, "kept": str(kept)})
    else:
        say(f"Moved {count(rows['runs'], 'run')} and {count(rows['issues'], 'issue')}, with keys and webhook URLs.")
        say(f"The SQLite file is kept as {short_path(kept)}. `watchbill serve` now starts a node.")


def _cluster() -> "tuple[Loaded, Server]":
    from scheduler.service.core import require_cluster_extra

    loaded, settings = configuration()
    if not settings.server.database_url:
        fail(f'This needs PostgreSQL. Add database_url = "${{DATABASE_URL}}" under [server] in {loaded.path}.')
    require_cluster_extra()
    return loaded, settings.server


def _run(work: Coroutine[object, object, T]) -> T:
    import uvloop

    from storage.database import StoreError

    try:
        return uvloop.run(work)
    except StoreError as error:
        fail(str(error))

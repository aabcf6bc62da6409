"""Every address of the console."""

from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles

from scheduler.service.core import Core


def routes(core: Core) -> list[BaseRoute]:
    return [
        Mount("/static", StaticFiles(packages=[("server.console", "static")])),
    ]

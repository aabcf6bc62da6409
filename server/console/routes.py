"""Every address of the console."""

from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles

from scheduler.service.core import Core
from server.console import (
    access,
    approvals,
    automations,
    board,
    builder,
    deliveries,
    findings,
    memory,
    notices,
    overview,
    runs,
)

# The builder is first, since /automations/new would otherwise be taken for an automation.
PARTS = (builder, overview, automations, runs, approvals, board, deliveries, findings, memory, notices, access)


def routes(core: Core) -> list[BaseRoute]:
    static = Mount("/static", StaticFiles(packages=[("server.console", "static")]))
    return [*(route for part in PARTS for route in part.routes(core)), static]

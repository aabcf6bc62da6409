"""How the outside learns whether the daemon is well: /healthz, /metrics and the heartbeat."""

import asyncio
from collections.abc import Iterator

import httpx2
from starlette.responses import JSONResponse, Response

from scheduler.errors import NotReady
from scheduler.service import health
from scheduler.service.caller import OWNER
from scheduler.service.core import Core
from scheduler.service.views import StatusView

HEARTBEAT_TIMEOUT = 20.0


async def healthz(core: Core) -> Response:
    """Anyone may ask, so the cause of a failure is left to `watchbill status`."""
    stalled = await health.stalled(core, OWNER)
    return JSONResponse({"status": "stalled" if stalled else "ok"}, 503 if stalled else 200)


async def metrics(core: Core) -> Response:
    from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, generate_latest
    from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    status = await health.status(core, OWNER)
    for name, meaning, value in _figures(status, healthy=not await health.stalled(core, OWNER)):
        if value is not None:
            Gauge(name, meaning, namespace="watchbill", registry=registry).set(value)
    runs = Gauge("runs", "Unfinished runs", ["status"], namespace="watchbill", registry=registry)
    for state in ("queued", "running", "awaiting_input"):
        runs.labels(state).set(getattr(status, state))
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _figures(status: StatusView, healthy: bool) -> Iterator[tuple[str, str, float | None]]:
    yield "healthy", "1 while the scheduling loop and the store work", healthy
    yield "problems", "Problems that `watchbill status` lists", len(status.problems)
    yield "automations", "Registered automations", status.automations
    yield "schedules", "Automations with a next run", status.scheduled
    yield "slots", "Runs that may execute at once", status.slots
    yield "issues_in_review", "Issues that wait for a person", status.unreviewed
    yield "spend_usd", "Dollars spent in the last 24 hours, where the price is known", status.usd_today
    yield "spend_tokens", "Tokens spent in the last 24 hours", status.tokens_today
    yield "daily_budget_usd", "Dollars that may be spent in 24 hours", status.daily_usd
    yield "daily_budget_tokens", "Tokens that may be spent in 24 hours", status.daily_tokens


async def heartbeat(core: Core) -> str | None:
    """Ping `heartbeat_url` if all is well. Returns why that failed, never with the URL, which is a credential."""
    url = core.settings.server.heartbeat_url
    if url is None or await health.stalled(core, OWNER):
        return None
    try:
        # A new client reads the certificate store, which is too slow for the event loop.
        client = await asyncio.to_thread(httpx2.AsyncClient, follow_redirects=True, timeout=None)
        async with (
            client,
            asyncio.timeout(HEARTBEAT_TIMEOUT),
            client.stream("GET", core.environment.expand(url)) as got,
        ):
            cause = None if got.is_success else f"it answered {got.status_code}."
    except NotReady as error:
        cause = str(error)
    except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
        cause = f"it could not be reached ({type(error).__name__})."
    return cause and f"The heartbeat_url under [server] was not pinged: {cause}"

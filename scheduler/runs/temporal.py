"""Hands admitted runs to Temporal. The store is the truth, so a hand-over that was lost is simply made again."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from datetime import timedelta
from itertools import count
from pathlib import Path

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError, TLSConfig

from scheduler.agent.journal import Job
from scheduler.config import registry
from scheduler.config.environment import Environment
from scheduler.config.settings import Temporal
from scheduler.errors import NotReady
from scheduler.runs import admission, placement
from scheduler.runs.placement import Ticket
from scheduler.runs.workflow import Stretch
from storage import placements, runs
from storage.database import StoreError, Tx
from storage.postgres import Postgres
from storage.runs import Run
from storage.store import Store

log = logging.getLogger(__name__)
PATIENCE = timedelta(seconds=5)
DECISION = timedelta(seconds=2)  # after which a workflow's next step goes to another process
TICK = 1.0
SWEEP_TICKS = 5
REVIEW_TICKS = 60
RETURNING = 15.0  # how long workers may take to find a server again


async def connect(settings: Temporal, environment: Environment) -> Client:
    try:
        files = (settings.tls_ca, settings.tls_cert, settings.tls_key)
        ca, cert, key = (Path(file).read_bytes() if file else None for file in files)
    except OSError as error:
        raise NotReady(f"Cannot read {error.filename}, which server.temporal names: {error.strerror}.") from error
    try:
        client = await Client.connect(
            settings.address,
            namespace=settings.namespace,
            api_key=settings.api_key and environment.expand(settings.api_key),
            tls=TLSConfig(server_root_ca_cert=ca, client_cert=cert, client_private_key=key) if any(files) else None,
            connect_timeout=PATIENCE,
        )
        request = DescribeNamespaceRequest(namespace=settings.namespace)
        await client.workflow_service.describe_namespace(request, timeout=PATIENCE)
    except (RuntimeError, ValueError) as error:
        raise NotReady(
            f"Cannot connect to Temporal at {settings.address}. Check the server, and server.temporal. ({error})"
        ) from error
    except RPCError as error:
        raise NotReady(f"Temporal at {settings.address} refused: {error.message} Check server.temporal.") from error
    return client


class Engine:
    def __init__(self, client: Client, cluster: str, store: Store, database: Postgres) -> None:
        self.database = database
        self.client = client
        self.cluster = cluster  # also the task queue of its workflows
        self._store = store
        self._handing: dict[Ticket, asyncio.Task[None]] = {}
        self._missed_at = -math.inf

    @property
    def was_away(self) -> bool:
        """Whether a worker's silence may be the fault of Temporal or of the database."""
        return time.monotonic() - max(self._missed_at, self.database.missed_at) < RETURNING

    def queue(self, runtime: str) -> str:
        return f"{self.cluster}.runtime.{runtime}"

    def launch(self, job: Job) -> None:
        self._hand_over(Ticket.of(job.run), job.automation.runtime)

    async def drain(self) -> None:
        await asyncio.gather(*self._handing.values())

    async def watch(self, report: Callable[[str | None], None]) -> None:
        """Keep `report` told of whether Temporal answers."""
        address = self.client.service_client.config.target_host
        while True:
            try:
                await self.client.service_client.check_health(timeout=PATIENCE)
                report(None)
            except RPCError:
                self._missed_at = time.monotonic()
                report(f"Temporal at {address} does not answer. Runs are kept, and start when it is back.")
            await asyncio.sleep(TICK)

    async def make_good(self) -> None:
        """Do what a process that died has left undone: its hand-overs, and the deadlines that it was minding."""
        waiting: set[Ticket] = set()
        for tick in count():
            try:
                unplaced = await self._store.read(_with_runtimes, placements.unplaced)
                if any(run.cancelled_by for run, _ in unplaced):
                    await self._store.write(placement.cancel_unplaced)
                due = [(run, runtime) for run, runtime in unplaced if Ticket.of(run) in waiting]
                if tick % REVIEW_TICKS == 0 or self.was_away:  # Temporal may have lost its workflows
                    due = await self._store.read(_with_runtimes, runs.running)
                for run, runtime in due:
                    self._hand_over(Ticket.of(run), runtime)
                waiting = {Ticket.of(run) for run, _ in unplaced}
                if tick % SWEEP_TICKS == 0:
                    await self._store.write(admission.sweep)
            except StoreError as error:
                log.debug("Hand-overs wait for the store: %s", error)
            await asyncio.sleep(TICK)

    def _hand_over(self, ticket: Ticket, runtime: str) -> None:
        if ticket not in self._handing:
            self._handing[ticket] = asyncio.create_task(self._start_workflow(ticket, runtime))

    async def _start_workflow(self, ticket: Ticket, runtime: str) -> None:
        try:
            await self.client.start_workflow(
                Stretch.run,
                args=(ticket, self.queue(runtime)),
                id=f"{self.cluster}.{runs.label(ticket.run_id)}.{ticket.attempt}",
                task_queue=self.cluster,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                task_timeout=DECISION,
                request_eager_start=True,
                rpc_timeout=PATIENCE,
            )
        except RPCError as error:
            if not self.was_away:
                log.warning("Run %s waits for Temporal: %s", runs.label(ticket.run_id), error.message)
        finally:
            del self._handing[ticket]


def _with_runtimes(tx: Tx, select: Callable[[Tx], list[Run]]) -> list[tuple[Run, str]]:
    return [(run, registry.definition(tx, run.definition).runtime) for run in select(tx)]

"""Deletes what is older than `keep_runs`, a little at a time."""

from scheduler.clock import Clock
from scheduler.config import registry
from storage import deliveries, requests, runs, spend
from storage.database import Tx
from storage.store import Store

EVERY = 3_600.0
AT_ONCE = 200
SPEND_KEPT = 92 * spend.DAY


def tidy(tx: Tx) -> bool:
    """Says whether there may be more to delete."""
    keep = registry.settings(tx).server.keep_runs
    if keep is not None and any(table.prune(tx, tx.now - keep, AT_ONCE) for table in (runs, deliveries)):
        return True
    requests.prune(tx)
    spend.prune(tx, tx.now - SPEND_KEPT)
    return False


async def keep_tidy(store: Store, clock: Clock) -> None:
    while True:
        while await store.write(tidy):
            pass
        await clock.wait(clock.now() + EVERY)

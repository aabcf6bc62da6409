"""Which worker of a cluster executes which run."""

import secrets

from storage import runs
from storage.database import Tx
from storage.runs import Run


def cluster_name(tx: Tx) -> str:
    """Made up on first use."""
    name: str | None = tx.value("SELECT name FROM cluster")
    if name is None:
        name = f"watchbill-{secrets.token_hex(4)}"
        tx.run("INSERT INTO cluster (name) VALUES (?)", name)
    return name


def worker(tx: Tx, run: Run) -> str | None:
    """The one that took this attempt, if any has."""
    name: str | None = tx.value("SELECT worker FROM placements WHERE run_id = ? AND attempt = ?", run.id, run.attempt)
    return name


def place(tx: Tx, run: Run, worker: str) -> None:
    tx.run(
        """INSERT INTO placements (run_id, attempt, worker) VALUES (?, ?, ?)
        ON CONFLICT (run_id) DO UPDATE SET attempt = excluded.attempt, worker = excluded.worker""",
        *(run.id, run.attempt, worker),
    )


def unplaced(tx: Tx) -> list[Run]:
    """Runs that hold a slot, and that no worker has taken yet."""
    taken = "SELECT 1 FROM placements WHERE run_id = runs.id AND placements.attempt = runs.attempt"
    return [Run(*row) for row in tx.all(f"{runs.SELECT} WHERE status = 'running' AND NOT EXISTS ({taken})")]

"""The runs that work on findings, and the marks that say which findings each follower has handled."""

from collections.abc import Sequence
from dataclasses import dataclass

from storage import findings
from storage.database import Tx, Value
from storage.findings import Finding

END = 2**62  # a place past every finding


@dataclass(frozen=True, slots=True)
class Place:
    """The first finding that may be unhandled, among those that may be acted on and those that are observe-only."""

    free: int = 0
    guarded: int = 0


@dataclass(frozen=True, slots=True)
class Cycle:
    place: Place
    batch: str | None


def get(tx: Tx, run_id: int) -> Cycle | None:
    row = tx.one("SELECT free_from, guarded_from, batch FROM cycles WHERE run = ?", run_id)
    return Cycle(Place(*row[:2]), row[2]) if row else None


def put(tx: Tx, run_id: int, follower: str, place: Place, batch: str | None = None) -> None:
    tx.run("DELETE FROM cycles WHERE run = ?", run_id)
    sql = "INSERT INTO cycles (run, follower, free_from, guarded_from, batch) VALUES (?, ?, ?, ?, ?)"
    tx.run(sql, run_id, follower, place.free, place.guarded, batch)


def waiting(tx: Tx, follower: str) -> int | None:
    """A queued cycle that has yet to take its batch."""
    run_id: int | None = tx.value(
        """SELECT run FROM cycles WHERE follower = ? AND batch IS NULL
        AND (SELECT status FROM runs WHERE id = run) = 'queued' LIMIT 1""",
        follower,
    )
    return run_id


def at_work(tx: Tx) -> list[tuple[int, str]]:
    """Each run that has a batch, with it."""
    return tx.all("SELECT run, batch FROM cycles WHERE batch IS NOT NULL")


def unhandled(
    tx: Tx,
    follower: str,
    source: str,
    generation: int,
    *,
    observing: bool,
    detectors: Sequence[str],
    matching: bool,
    start: int,
    limit: int,
) -> list[Finding]:
    """Open findings that match one of the detectors, or else none. One that was acted on is not observed again."""
    narrowed = f"AND {'' if matching else 'NOT '}{findings.matched_by(detectors)}" if detectors else ""
    names: list[Value] = [findings.spaced([name]) for name in detectors]
    # One seek for each finding. PostgreSQL would make NOT EXISTS a join, and a quadratic one for a new follower.
    rows = tx.all(
        f"""{findings.SELECT} WHERE source = ? AND gone = 0 AND id >= ? AND {findings.PUBLISHED} {narrowed}
        AND (
            SELECT 1 FROM handled h WHERE h.source = f.source AND h.key = f.key AND h.revision = f.revision
            AND h.follower = ? AND h.observing <= ? LIMIT 1
        ) IS NULL ORDER BY id LIMIT ?""",
        *(source, start, generation, generation, *names, follower, observing, limit),
    )
    return [Finding(*row) for row in rows]


def reserve(tx: Tx, run_id: int, follower: str, observing: bool, batch: Sequence[Finding]) -> bool:
    """Says whether the run got all of them. Another run of the follower may have been quicker."""
    tx.many(
        """INSERT INTO handled (source, key, revision, follower, observing, reserved_by) VALUES (?, ?, ?, ?, ?, ?)
        ON CONFLICT DO NOTHING""",
        [(each.source, each.key, each.revision, follower, observing, run_id) for each in batch],
    )
    return bool(tx.value("SELECT COUNT(*) FROM handled WHERE reserved_by = ?", run_id) == len(batch))


def mark_handled(tx: Tx, run_id: int, observing: bool) -> None:
    """`observing` may have come on since the batch was reserved."""
    if not observing:
        tx.run("UPDATE handled SET reserved_by = NULL WHERE reserved_by = ?", run_id)
        return
    tx.run(
        """INSERT INTO handled (source, key, revision, follower, observing)
        SELECT source, key, revision, follower, 1 FROM handled WHERE reserved_by = ?
        ON CONFLICT (source, key, revision, follower, observing) DO UPDATE SET reserved_by = NULL""",
        run_id,
    )


def release(tx: Tx, run_id: int) -> None:
    """Give back what the run has reserved and not handled."""
    tx.run("DELETE FROM handled WHERE reserved_by = ?", run_id)
    tx.run("DELETE FROM cycles WHERE run = ?", run_id)

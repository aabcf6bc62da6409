"""Sources: their last good scan, the detectors that agents have set, and what is observe-only."""

from dataclasses import dataclass

from storage.database import Tx

ANY_SOURCE = "sources"  # signalled when findings, detectors or a source's health change
WHOLE = ""  # in place of a detector's name, the source itself


@dataclass(frozen=True, slots=True)
class State:
    generation: int = 0
    writer: int | None = None
    scanned_by: int | None = None
    scanned_at: float | None = None
    failure: str | None = None


@dataclass(frozen=True, slots=True)
class Tuning:
    name: str
    condition: str
    overrides: str | None
    set_by: str
    set_at: float


def definitions(tx: Tx) -> list[str]:
    """Of each registered source."""
    return [key for (key,) in tx.all("SELECT definition FROM automations WHERE scans = 1 AND removed_at IS NULL")]


def state(tx: Tx, source: str) -> State:
    row = tx.one("SELECT generation, writer, scanned_by, scanned_at, failure FROM sources WHERE name = ?", source)
    return State(*row or ())


def claim(tx: Tx, source: str, run_id: int) -> None:
    """From now on only this run may write ahead."""
    sql = "INSERT INTO sources (name, writer) VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET writer = excluded.writer"
    tx.run(sql, source, run_id)


def put_scan(tx: Tx, source: str, generation: int, tally: str, sample: str) -> None:
    tx.run("DELETE FROM scans WHERE source = ? AND generation = ?", source, generation)
    sql = "INSERT INTO scans (source, generation, tally, sample) VALUES (?, ?, ?, ?)"
    tx.run(sql, source, generation, tally, sample)


def publish(tx: Tx, source: str, generation: int) -> None:
    tx.run(
        """UPDATE sources SET generation = ?, scanned_by = writer, scanned_at = ?, writer = NULL, failure = NULL
        WHERE name = ?""",
        *(generation, tx.now, source),
    )
    tx.run("DELETE FROM scans WHERE source = ? AND generation < ?", source, generation)
    tx.signal(ANY_SOURCE)


def set_failure(tx: Tx, source: str, failure: str) -> None:
    tx.run(
        "INSERT INTO sources (name, failure) VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET failure = excluded.failure",
        *(source, failure),
    )
    tx.signal(ANY_SOURCE)


def tally(tx: Tx, source: str, generation: int) -> str | None:
    text: str | None = tx.value("SELECT tally FROM scans WHERE source = ? AND generation = ?", source, generation)
    return text


def sample(tx: Tx, source: str, generation: int) -> str:
    return tx.value("SELECT sample FROM scans WHERE source = ? AND generation = ?", source, generation) or ""


def tunings(tx: Tx, source: str) -> list[Tuning]:
    sql = "SELECT name, condition, overrides, set_by, set_at FROM detectors WHERE source = ? ORDER BY name"
    return [Tuning(*row) for row in tx.all(sql, source)]


def tune(tx: Tx, source: str, tuning: Tuning) -> None:
    untune(tx, source, tuning.name)
    tx.run(
        "INSERT INTO detectors (source, name, condition, overrides, set_by, set_at) VALUES (?, ?, ?, ?, ?, ?)",
        *(source, tuning.name, tuning.condition, tuning.overrides, tuning.set_by, tuning.set_at),
    )


def untune(tx: Tx, source: str, name: str) -> None:
    tx.run("DELETE FROM detectors WHERE source = ? AND name = ?", source, name)
    tx.signal(ANY_SOURCE)


def observed(tx: Tx, source: str) -> frozenset[str]:
    return frozenset(name for (name,) in tx.all("SELECT detector FROM observed WHERE source = ?", source))


def observe(tx: Tx, source: str, detector: str, on: bool) -> None:
    if on:
        tx.run("INSERT INTO observed (source, detector) VALUES (?, ?) ON CONFLICT DO NOTHING", source, detector)
    else:
        tx.run("DELETE FROM observed WHERE source = ? AND detector = ?", source, detector)
    tx.signal(ANY_SOURCE)

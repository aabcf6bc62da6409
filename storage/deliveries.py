"""Webhooks' tokens, the log of their deliveries, and the keys by which duplicates are known."""

from dataclasses import dataclass, fields
from enum import StrEnum

from storage import runs
from storage.database import Tx, Value, marks

CLAIMS_KEPT = 7 * 86_400.0


class Verdict(StrEnum):
    ACCEPTED = "accepted"
    DUPLICATE = "duplicate"
    IGNORED = "ignored"
    REFUSED = "refused"


@dataclass(frozen=True, slots=True)
class Delivery:
    id: int
    automation: str
    received_at: float
    verdict: str
    reason: str | None
    message: str | None
    event: str | None
    key: str | None
    run_id: int | None
    replay_id: int | None


@dataclass(frozen=True, slots=True)
class Content:
    headers: str  # a JSON object
    body: str  # JSON, or the start of what could not be read


SELECT = f"SELECT {', '.join(field.name for field in fields(Delivery))} FROM deliveries"


def token(tx: Tx, automation: str) -> str | None:
    found: str | None = tx.value("SELECT token FROM hooks WHERE automation = ?", automation)
    return found


def set_token(tx: Tx, automation: str, token: str) -> None:
    sql = "INSERT INTO hooks VALUES (?, ?) ON CONFLICT (automation) DO UPDATE SET token = excluded.token"
    tx.run(sql, automation, token)


def addressee(tx: Tx, token: str) -> str | None:
    automation: str | None = tx.value("SELECT automation FROM hooks WHERE token = ?", token)
    return automation


def claimant(tx: Tx, automation: str, key: str) -> int | None:
    """The run of the first accepted delivery that had this key."""
    run_id: int | None = tx.value("SELECT run_id FROM claims WHERE automation = ? AND key = ?", automation, key)
    return run_id


def claim(tx: Tx, automation: str, key: str, run_id: int) -> None:
    tx.run("INSERT INTO claims (automation, key, run_id, at) VALUES (?, ?, ?, ?)", automation, key, run_id, tx.now)


def log(tx: Tx, automation: str, **columns: Value) -> None:
    values = [automation, tx.now, *columns.values()]
    tx.run(f"INSERT INTO deliveries (automation, received_at, {', '.join(columns)}) VALUES ({marks(values)})", *values)


def set_replay(tx: Tx, delivery_id: int, run_id: int) -> None:
    tx.run("UPDATE deliveries SET replay_id = ? WHERE id = ?", run_id, delivery_id)


def get(tx: Tx, delivery_id: int) -> tuple[Delivery, Content] | None:
    row = tx.one(f"{SELECT} WHERE id = ?", delivery_id)
    if row is None:
        return None
    delivery = Delivery(*row)
    headers, body = tx.all("SELECT headers, body FROM deliveries WHERE id = ?", delivery_id)[0]
    if body is None and delivery.run_id:
        # A run ends after its delivery came, so by the time it is pruned, the delivery is due to be pruned too.
        body = runs.text(tx, delivery.run_id, "input")
    return None if body is None else (delivery, Content(headers, body))


def page(tx: Tx, *, automation: str | None, verdict: str | None, before: int | None, limit: int) -> list[Delivery]:
    """Deliveries, the newest first."""
    filters: dict[str, Value] = {"automation = ?": automation, "verdict = ?": verdict, "id < ?": before}
    given = {condition: value for condition, value in filters.items() if value is not None}
    sql = f"{SELECT} WHERE {' AND '.join(given) or '1 = 1'} ORDER BY id DESC LIMIT ?"
    return [Delivery(*row) for row in tx.all(sql, *given.values(), limit)]


def since(tx: Tx, automation: str, instant: float) -> list[Delivery]:
    """An automation's deliveries from then on, the oldest first."""
    sql = f"{SELECT} WHERE automation = ? AND received_at >= ? ORDER BY id"
    return [Delivery(*row) for row in tx.all(sql, automation, instant)]


def prune(tx: Tx, before: float, limit: int) -> int:
    """Delete up to `limit` rows from before then, and say how many. Claims stay for a week at least."""
    oldest = "SELECT id FROM deliveries ORDER BY id LIMIT ?"
    logged = tx.run(f"DELETE FROM deliveries WHERE id IN ({oldest}) AND received_at < ?", limit, before)
    return logged + tx.run(
        "DELETE FROM claims WHERE (automation, key) IN (SELECT automation, key FROM claims WHERE at < ? LIMIT ?)",
        *(min(before, tx.now - CLAIMS_KEPT), limit - logged),
    )

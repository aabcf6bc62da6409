"""What models cost, by period, so that a rolling day is a sum of a few hundred rows."""

from dataclasses import dataclass

from storage.database import Tx

INSTANCE = ""
PERIOD = 300.0
DAY = 86_400.0


@dataclass(frozen=True, slots=True)
class Spent:
    tokens: int
    usd: float


def add(tx: Tx, automation: str, tokens: int, usd: float) -> None:
    period = tx.now - tx.now % PERIOD
    tx.many(
        """INSERT INTO spend (automation, period, tokens, usd) VALUES (?, ?, ?, ?) ON CONFLICT (automation, period)
        DO UPDATE SET tokens = spend.tokens + excluded.tokens, usd = spend.usd + excluded.usd""",
        [(automation, period, tokens, usd), (INSTANCE, period, tokens, usd)],
    )


def lately(tx: Tx, automation: str = INSTANCE, seconds: float = DAY) -> Spent:
    """A period counts until all of it is that old. One that a wrong clock put far ahead does not."""
    sql = "SELECT SUM(tokens), SUM(usd) FROM spend WHERE automation = ? AND period > ? AND period < ?"
    tokens, usd = tx.all(sql, automation, tx.now - seconds - PERIOD, tx.now + DAY)[0]
    return Spent(int(tokens or 0), usd or 0.0)


def next_period(tx: Tx) -> float:
    return tx.now - tx.now % PERIOD + PERIOD


def prune(tx: Tx, before: float) -> None:
    tx.run("DELETE FROM spend WHERE period < ?", before)

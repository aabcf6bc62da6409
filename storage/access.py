"""Grants (keys, people and OAuth connections), and the tokens that stand for them. Only a token's hash is stored."""

import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import StrEnum

from storage.database import Tx


class Kind(StrEnum):
    KEY = "key"
    PERSON = "person"
    OAUTH = "oauth"


class Purpose(StrEnum):
    KEY = "key"
    LINK = "link"
    SESSION = "session"
    CONSENT = "consent"
    CODE = "code"
    ACCESS = "access"
    REFRESH = "refresh"

    @property
    def prefix(self) -> str:
        """How its tokens begin, so that people and secret scanners can tell what they have found."""
        return f"wb_{self}_"


@dataclass(frozen=True, slots=True)
class Grant:
    id: int
    kind: str
    name: str
    role: str
    agents: str | None
    granted_by: str
    created_at: float
    used_at: float | None
    client: str | None
    audience: str | None


@dataclass(frozen=True, slots=True)
class Token:
    grant: Grant
    terms: str  # what an OAuth token was asked for with


COLUMNS = ", ".join(field.name for field in fields(Grant))
IN_FORCE = "ended = 0 AND (ends_at IS NULL OR ends_at > ?)"
FIND = f"""SELECT terms, {COLUMNS} FROM tokens JOIN grants ON id = holder
    WHERE hash = ? AND purpose = ? AND (expires_at IS NULL OR expires_at > ?)"""


def digest(secret: str) -> str:
    """Secrets are 256 random bits, so a salt or a slow hash would add nothing."""
    return hashlib.sha256(secret.encode()).hexdigest()


def add(
    tx: Tx,
    kind: Kind,
    name: str,
    role: str,
    by: str,
    agents: Sequence[str] | None = None,
    client: str | None = None,
    audience: str | None = None,
) -> Grant:
    tx.run("UPDATE grants SET ended = 1 WHERE ended = 0 AND ends_at <= ?", tx.now)  # frees their names
    rows = tx.all(
        f"""INSERT INTO grants (kind, name, folded_name, role, agents, granted_by, created_at, client, audience)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING {COLUMNS}""",
        *(kind, name, name.casefold(), role, None if agents is None else ",".join(agents), by, tx.now),
        *(client, audience),
    )
    return Grant(*rows[0])


def named(tx: Tx, name: str) -> Grant | None:
    row = tx.one(f"SELECT {COLUMNS} FROM grants WHERE folded_name = ? AND {IN_FORCE}", name.casefold(), tx.now)
    return Grant(*row) if row else None


def every(tx: Tx) -> list[Grant]:
    rows = tx.all(f"SELECT {COLUMNS} FROM grants WHERE {IN_FORCE} ORDER BY kind, folded_name", tx.now)
    return [Grant(*row) for row in rows]


def set_role(tx: Tx, grant: int, role: str) -> None:
    tx.run("UPDATE grants SET role = ? WHERE id = ?", role, grant)


def note_use(tx: Tx, grant: int) -> None:
    tx.run("UPDATE grants SET used_at = ? WHERE id = ?", tx.now, grant)


def renew(tx: Tx, grant: int, lifetime: float) -> None:
    tx.run("UPDATE grants SET ends_at = ? WHERE id = ?", tx.now + lifetime, grant)


def end(tx: Tx, grant: int) -> None:
    tx.run("DELETE FROM tokens WHERE holder = ?", grant)
    tx.run("UPDATE grants SET ended = 1 WHERE id = ?", grant)


def issue(tx: Tx, grant: int, purpose: Purpose, lifetime: float | None, terms: str = "") -> str:
    """Make a token. This is the only time that it can be read."""
    token = purpose.prefix + secrets.token_hex(32)
    tx.run("DELETE FROM tokens WHERE expires_at <= ?", tx.now)
    tx.run(
        "INSERT INTO tokens (hash, purpose, holder, expires_at, terms) VALUES (?, ?, ?, ?, ?)",
        *(digest(token), purpose, grant, None if lifetime is None else tx.now + lifetime, terms),
    )
    return token


def find(tx: Tx, purpose: Purpose, token: str) -> Token | None:
    """A token that has neither expired nor been revoked, spent or not."""
    row = tx.one(FIND, digest(token), purpose, tx.now)
    return Token(Grant(*row[1:]), row[0]) if row else None


def spend(tx: Tx, token: str) -> bool:
    """Whether this was the token's first use."""
    return tx.run("UPDATE tokens SET spent = 1 WHERE hash = ? AND spent = 0", digest(token)) == 1


def discard(tx: Tx, token: str) -> None:
    tx.run("DELETE FROM tokens WHERE hash = ?", digest(token))


def discard_links(tx: Tx, grant: int) -> None:
    tx.run("DELETE FROM tokens WHERE holder = ? AND purpose = ?", grant, Purpose.LINK)

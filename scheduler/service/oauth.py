"""The life of an OAuth connection: asked for, approved, traded for tokens, renewed, ended.

Each function is one storage operation. `terms` is the client's request, which only the protocol's code reads.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from scheduler.errors import Forbidden, NotFound, Refusal
from scheduler.service.caller import OWNER, Caller, Role
from storage import access, automations, oauth_clients
from storage.access import Kind, Purpose
from storage.database import Tx

CONSENT_LIFETIME = 1800.0
CODE_LIFETIME = 300.0
ACCESS_LIFETIME = 3600.0
REFRESH_LIFETIME = 90 * 86_400.0
ACTION = "connect an assistant"
GONE = "This request has expired or was already answered. Start again from the assistant."


@dataclass(frozen=True, slots=True)
class Tokens:
    access: str
    refresh: str


def ask(tx: Tx, admin: Caller, terms: str) -> str:
    """Put a client's request before an admin. The ticket is good for one answer, from that admin."""
    admin.require_admin(ACTION)
    person = access.named(tx, admin.name)
    if person is None:
        raise Forbidden("Your access has just been revoked.")
    return access.issue(tx, person.id, Purpose.CONSENT, CONSENT_LIFETIME, terms)


def asked(tx: Tx, admin: Caller, ticket: str) -> str:
    admin.require_admin(ACTION)
    found = access.find(tx, Purpose.CONSENT, ticket)
    if found is None or found.grant.name != admin.name:
        raise NotFound(GONE)
    return found.terms


def on_offer(tx: Tx) -> list[str]:
    return [entry.name for entry in automations.every(tx) if entry.exposed]


def approve(
    tx: Tx, admin: Caller, ticket: str, *, client: str, title: str, audience: str, agents: Sequence[str] | None
) -> str:
    """Make the connection, and return its authorization code. It lapses with the code unless that is used."""
    terms = asked(tx, admin, ticket)
    chosen = None if agents is None else sorted(set(agents))
    if chosen == []:
        raise Refusal("Tick at least one automation, or allow every exposed one.")
    if hidden := set(chosen or ()).difference(on_offer(tx)):
        raise Refusal(f"{min(hidden)} is not exposed. Choose again.")
    if not oauth_clients.approve(tx, client):
        raise NotFound(GONE)
    access.discard(tx, ticket)
    grant = access.add(tx, Kind.OAUTH, _free_name(tx, title), Role.ASSISTANT, admin.name, chosen, client, audience)
    access.renew(tx, grant.id, CODE_LIFETIME)
    return access.issue(tx, grant.id, Purpose.CODE, CODE_LIFETIME, terms)


def trade(tx: Tx, purpose: Purpose, token: str, audience: str) -> Tokens | None:
    """Spend a code or a refresh token. A second use means that two parties hold it, and ends the connection."""
    found = access.find(tx, purpose, token)
    if found is None or found.grant.audience != audience:
        return None
    grant = found.grant.id
    if not access.spend(tx, token):
        access.end(tx, grant)
        return None
    access.renew(tx, grant, REFRESH_LIFETIME)
    return Tokens(
        access.issue(tx, grant, Purpose.ACCESS, ACCESS_LIFETIME, found.terms),
        access.issue(tx, grant, Purpose.REFRESH, REFRESH_LIFETIME, found.terms),
    )


def disconnect(tx: Tx, token: str) -> None:
    if found := access.find(tx, Purpose.ACCESS, token) or access.find(tx, Purpose.REFRESH, token):
        access.end(tx, found.grant.id)


def _free_name(tx: Tx, title: str) -> str:
    """A client chooses its own title, so its name is cut down to what is safe to print and easy to type."""
    stem = "-".join(re.findall(r"[a-z0-9]+", title.lower()))[:40].rstrip("-") or "assistant"
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in names if name != OWNER.name and not access.named(tx, name))

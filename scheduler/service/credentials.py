"""Turning a key, a token, a link or a session into a caller."""

from contextlib import suppress

from scheduler.service.caller import OWNER, Caller, Role
from scheduler.service.core import Core
from storage import access
from storage.access import Grant, Kind, Purpose
from storage.database import StoreError, Tx

SESSION_LIFETIME = 30 * 86_400.0
USE_NOTED_EVERY = 600.0  # so that a busy key does not cost a commit per request


async def identify(core: Core, purpose: Purpose, token: str, audience: str | None = None) -> Caller | None:
    """Who holds `token`. Nothing is cached, so a revocation holds from the next request on, in every process."""
    found = await core.store.glance(access.find, purpose, token)
    if found is None or found.grant.audience != audience:
        return None
    grant = found.grant
    if purpose is not Purpose.LINK and core.clock.now() - (grant.used_at or 0) > USE_NOTED_EVERY:
        with suppress(StoreError):  # a full disk must not lock people out
            await core.store.write(access.note_use, grant.id)
    return _caller(grant)


async def sign_in(core: Core, link: str) -> str | None:
    """Trade a sign-in link's token for a session, once."""

    def trade(tx: Tx) -> str | None:
        found = access.find(tx, Purpose.LINK, link)
        if found is None:
            return None
        access.discard(tx, link)
        return access.issue(tx, found.grant.id, Purpose.SESSION, SESSION_LIFETIME)

    return await core.store.write(trade)


async def sign_out(core: Core, session: str) -> None:
    await core.store.write(access.discard, session)


def _caller(grant: Grant) -> Caller:
    if grant.kind == Kind.PERSON and grant.name == OWNER.name:
        return OWNER
    agents = None if grant.agents is None else frozenset(grant.agents.split(","))
    return Caller(f"{grant.kind}:{grant.id}", grant.name, Role(grant.role), agents)

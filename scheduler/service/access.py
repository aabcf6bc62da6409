"""Letting keys and people in, and ending anyone's access."""

import unicodedata
from dataclasses import dataclass

from scheduler.config.values import nearest
from scheduler.errors import Forbidden, NotFound, Refusal
from scheduler.service.caller import OWNER, Caller, Role
from scheduler.service.core import Core
from scheduler.service.views import iso
from storage import access, automations
from storage.access import Grant, Kind, Purpose
from storage.database import Tx

SIGN_IN_PATH = "/sign-in"
OWNER_LINK_LIFETIME = 900.0
INVITATION_LIFETIME = 7 * 86_400.0
LONGEST_NAME = 64


@dataclass(frozen=True, slots=True)
class GrantView:
    name: str
    kind: str  # key, person or oauth
    role: str
    agents: list[str] | None  # null: not narrowed
    granted_by: str
    created_at: str
    last_used_at: str | None  # to within ten minutes


@dataclass(frozen=True, slots=True)
class NewKey:
    name: str
    key: str
    agents: list[str] | None
    unexposed: list[str]  # of its agents, those that it cannot see yet


@dataclass(frozen=True, slots=True)
class SignInLink:
    name: str
    role: str
    url: str
    expires_at: str


async def create_key(core: Core, caller: Caller, name: str, agents: list[str] | None = None) -> NewKey:
    caller.require_admin("create a key")
    name = _valid(name)
    chosen = None if agents is None else sorted(set(agents))
    if chosen == []:
        raise Refusal("Name at least one automation for the key, or leave the list out to allow every exposed one.")

    def create(tx: Tx) -> NewKey:
        if holder := access.named(tx, name):
            raise _taken(holder)
        exposed = {entry.name: entry.exposed for entry in automations.every(tx)}
        for agent in chosen or ():
            if agent not in exposed:
                raise NotFound(f"There is no automation named {agent!r}.{nearest(agent, exposed)}")
        grant = access.add(tx, Kind.KEY, name, Role.ASSISTANT, caller.name, chosen)
        key = access.issue(tx, grant.id, Purpose.KEY, None)
        return NewKey(name, key, chosen, [agent for agent in chosen or () if not exposed[agent]])

    return await core.store.write(create)


async def grants(core: Core, caller: Caller) -> list[GrantView]:
    caller.require_admin("see who has access")
    return [_view(grant) for grant in await core.store.read(access.every)]


async def revoke(core: Core, caller: Caller, name: str) -> list[GrantView]:
    """End a key, an OAuth connection, or a person together with the connections that they approved."""
    caller.require_admin("revoke access")

    def end(tx: Tx) -> list[GrantView]:
        everyone = access.every(tx)
        grant = access.named(tx, _tidy(name))
        if grant is None:
            hint = nearest(name, [each.name for each in everyone]) or " `watchbill key list` shows them."
            raise NotFound(f"No key, person or connection is named {name!r}.{hint}")
        ended = [grant, *(each for each in everyone if each.kind == Kind.OAUTH and each.granted_by == grant.name)]
        for each in ended:
            access.end(tx, each.id)
        return [_view(each) for each in ended]

    return await core.store.write(end)


async def open_console(core: Core, caller: Caller) -> SignInLink:
    if caller.id != OWNER.id:
        raise Forbidden("Only the owner may sign in as the owner.")
    address = _address(core)

    def link(tx: Tx) -> SignInLink:
        grant = access.named(tx, OWNER.name) or access.add(tx, Kind.PERSON, OWNER.name, OWNER.role, OWNER.name)
        return _link(tx, address, grant, OWNER.role, OWNER_LINK_LIFETIME)

    return await core.store.write(link)


async def invite(core: Core, caller: Caller, name: str, admin: bool = False) -> SignInLink:
    """Inviting someone again gives them the role asked for now, and a link that replaces any unused one."""
    caller.require_admin("invite people")
    name, address, role = _valid(name), _address(core), Role.ADMIN if admin else Role.MEMBER

    def link(tx: Tx) -> SignInLink:
        grant = access.named(tx, name) or access.add(tx, Kind.PERSON, name, role, caller.name)
        if grant.kind != Kind.PERSON:
            raise _taken(grant)
        access.set_role(tx, grant.id, role)
        access.discard_links(tx, grant.id)
        return _link(tx, address, grant, role, INVITATION_LIFETIME)

    return await core.store.write(link)


def _address(core: Core) -> str:
    if core.url is None or core.base_url is None:
        raise Refusal(
            "Another program holds Watchbill's port, and a sign-in link would go to that program. "
            "Free the port or change `listen` under [server], then run `watchbill stop` and try again."
        )
    return core.base_url


def _link(tx: Tx, address: str, grant: Grant, role: Role, lifetime: float) -> SignInLink:
    token = access.issue(tx, grant.id, Purpose.LINK, lifetime)
    return SignInLink(grant.name, role, f"{address}{SIGN_IN_PATH}/{token}", iso(tx.now + lifetime))


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()))


def _valid(name: str) -> str:
    name = _tidy(name)
    if not 0 < len(name) <= LONGEST_NAME or not name.isprintable():
        raise Refusal(f"A name needs 1 to {LONGEST_NAME} printable characters.")
    if name.casefold() == OWNER.name:
        raise Refusal(f"The name {OWNER.name!r} belongs to whoever runs `watchbill open`. Choose another.")
    return name


def _taken(holder: Grant) -> Refusal:
    return Refusal(f"The name {holder.name!r} is taken. Choose another, or free it with `watchbill key revoke`.")


def _view(grant: Grant) -> GrantView:
    agents = None if grant.agents is None else grant.agents.split(",")
    return GrantView(
        grant.name, grant.kind, grant.role, agents, grant.granted_by, iso(grant.created_at), iso(grant.used_at)
    )

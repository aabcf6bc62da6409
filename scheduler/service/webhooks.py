"""A webhook's URL, its log of deliveries, replaying them, and trying a saved payload."""

import asyncio
import json
import secrets
from collections import deque
from dataclasses import dataclass

from pydantic import Base64Bytes

from scheduler.config import registry
from scheduler.config.values import fixed_word
from scheduler.config.webhook import Webhook
from scheduler.errors import Full, NotFound, Refusal
from scheduler.runs.lifecycle import Order
from scheduler.service import lookup
from scheduler.service.caller import Caller
from scheduler.service.core import Core
from scheduler.service.run_views import view
from scheduler.service.runs import order
from scheduler.service.views import RunView
from scheduler.service.webhook_views import DeliveryPage, DeliveryView, HookView, Trial, delivery_view
from scheduler.triggers import payloads
from scheduler.triggers.intake import TOKEN_BYTES
from scheduler.triggers.webhooks import Reason, invalid, judge, run_input, unwanted
from storage import deliveries, runs
from storage.database import Tx
from storage.deliveries import Content, Delivery, Verdict
from storage.runs import UNFINISHED, Status, Trigger

REPLAYED_AT_ONCE = 2_000_000  # characters in one commit, so that nothing waits long for the writer


@dataclass(frozen=True, slots=True)
class _Replay:
    delivery: Delivery
    input: str | None


async def url(core: Core, caller: Caller, name: str) -> HookView:
    return await _address(core, caller, name, renew=False)


async def rotate(core: Core, caller: Caller, name: str) -> HookView:
    """A new URL. The old one ends with the same commit."""
    return await _address(core, caller, name, renew=True)


async def _address(core: Core, caller: Caller, name: str, renew: bool) -> HookView:
    caller.require_admin("see or rotate a webhook's URL")
    if (base := core.base_url) is None:
        raise Refusal("Watchbill is not listening, so the webhook has no URL. `watchbill status` says why.")

    def token(tx: Tx) -> str | None:
        _hooked(tx, caller, name)
        if renew or deliveries.token(tx, name) is None:
            deliveries.set_token(tx, name, secrets.token_urlsafe(TOKEN_BYTES))
        return deliveries.token(tx, name)

    return HookView(name, f"{base}/hooks/{await core.store.write(token)}", bool(core.settings.server.public_url))


async def page(
    core: Core,
    caller: Caller,
    name: str | None = None,
    status: str | None = None,
    limit: int = 20,
    cursor: str | None = None,
) -> DeliveryPage:
    caller.require_person("see deliveries")
    size, before, verdict = lookup.page_size(limit), lookup.position(cursor), fixed_word(status) if status else None
    if verdict and verdict not in list(Verdict):
        raise Refusal(f"No delivery has the status {verdict[:40]!r}. Use one of {', '.join(Verdict)}.")

    def read(tx: Tx) -> list[Delivery]:
        automation = lookup.automation(tx, caller, name, or_removed=True).name if name else None
        return deliveries.page(tx, automation=automation, verdict=verdict, before=before, limit=size + 1)

    found = await core.store.read(read)
    return DeliveryPage(
        [delivery_view(each) for each in found[:size]], str(found[size - 1].id) if found[size:] else None
    )


async def get(core: Core, caller: Caller, delivery_id: str) -> DeliveryView:
    caller.require_person("see deliveries")
    return delivery_view(*await core.store.read(_delivery, delivery_id))


async def test(
    core: Core,
    caller: Caller,
    name: str,
    payload: Base64Bytes,
    event: str | None = None,
    headers: dict[str, str] | None = None,
) -> Trial:
    """Take a saved body through a delivery's checks and into a dry run. It is not logged, and claims no id."""
    caller.require_person("test a webhook")
    if len(payload) > payloads.MAX_BYTES:
        raise payloads.TooLarge
    if not payload:
        raise Refusal("The payload is empty. Save a delivery's body to try, or give {}.")
    webhook = await core.store.read(_hooked, caller, name)
    given = {core.scrub(key.lower()): core.scrub(value) for key, value in (headers or {}).items()}
    event = core.scrub(event) if event else next(iter(webhook.events), None)
    judged = await asyncio.to_thread(judge, webhook, given, payload, core.scrub, event)
    if objection := judged.objection:
        return Trial(objection.verdict, objection.reason, objection.message, judged.event, None)
    wanted = Order(Trigger.WEBHOOK, caller.name, input=judged.input, dry_run=True)
    run = await core.store.write(lambda tx: order(tx, caller, lookup.automation(tx, caller, name), wanted))
    return Trial(Verdict.ACCEPTED, None, None, judged.event, run.label)


async def replay(core: Core, caller: Caller, delivery_ids: list[str], dry_run: bool = False) -> list[RunView]:
    """A person who names a delivery overrules `events` and `when`, but not the schema. All are queued, or none."""
    caller.require_person("replay a delivery")

    def prepare(tx: Tx, delivery_id: str) -> _Replay:
        delivery, content = _delivery(tx, delivery_id)
        webhook = _hooked(tx, caller, delivery.automation)
        if delivery.reason == Reason.UNREADABLE:
            raise Refusal(f"d{delivery.id} has no payload to replay. {delivery.message}")
        body = payloads.read_json(content.body.encode(), core.scrub)
        if objection := invalid(webhook, body.value):
            raise Refusal(f"d{delivery.id}: {objection.message} Change the schema first.")
        return _Replay(delivery, run_input(webhook, body))

    replays = await core.store.read(lambda tx: [prepare(tx, each) for each in dict.fromkeys(delivery_ids)])
    return await core.store.write(_queue, core, caller, replays, dry_run)


async def replay_since(
    core: Core, caller: Caller, name: str, since: float, missed: bool = False, dry_run: bool = False
) -> list[RunView]:
    """Replay, once each and in order, the deliveries that were accepted or that would be today.

    `missed` leaves out those that have a run which succeeded or is still to end.
    """
    caller.require_person("replay a delivery")
    webhook = await core.store.read(_hooked, caller, name)
    left = deque(await core.store.read(deliveries.since, name, since))
    settled: set[str] = await core.store.read(_handled_keys, list(left)) if missed else set()

    def next_batch(tx: Tx) -> list[_Replay]:
        batch, room = [], REPLAYED_AT_ONCE
        while left and room > 0:
            delivery = left.popleft()
            if delivery.key in settled or (missed and _handled(tx, delivery)):
                continue
            if found := _wanted_today(tx, core, webhook, delivery):
                batch.append(found)
                settled.update(filter(None, [delivery.key]))
                room -= max(len(found.input or ""), 10_000)
        return batch

    queued: list[RunView] = []
    while batch := await core.store.read(next_batch):
        try:
            queued += await core.store.write(_queue, core, caller, batch, dry_run)
        except Full as error:
            raise Full(f"{error} {len(queued):,} were replayed first; --missed leaves those out.") from None
    return queued


def _wanted_today(tx: Tx, core: Core, webhook: Webhook, delivery: Delivery) -> _Replay | None:
    if delivery.verdict == Verdict.DUPLICATE or delivery.reason in (Reason.HANDSHAKE, Reason.UNREADABLE):
        return None
    if (found := deliveries.get(tx, delivery.id)) is None:  # pruned meanwhile
        return None
    _, content = found
    body = payloads.read_json(content.body.encode(), core.scrub)
    # `when` may have read a credential header, which the log does not have.
    if delivery.run_id is None and unwanted(webhook, json.loads(content.headers), body.value, delivery.event):
        return None
    return None if invalid(webhook, body.value) else _Replay(delivery, run_input(webhook, body))


def _handled(tx: Tx, delivery: Delivery) -> bool:
    """A run that was pruned may well have succeeded, so it counts as one that did."""
    first = deliveries.claimant(tx, delivery.automation, delivery.key) if delivery.key else delivery.run_id
    found = (runs.get(tx, run_id) for run_id in (first, delivery.replay_id) if run_id)
    return any(
        run is None or run.status in (Status.SUCCEEDED, *UNFINISHED) or run.reason == "filtered" for run in found
    )


def _handled_keys(tx: Tx, candidates: list[Delivery]) -> set[str]:
    return {each.key for each in candidates if each.key and _handled(tx, each)}


def _queue(tx: Tx, core: Core, caller: Caller, replays: list[_Replay], dry_run: bool) -> list[RunView]:
    views = []
    for each in replays:
        entry = lookup.automation(tx, caller, each.delivery.automation)
        run = order(tx, caller, entry, Order(Trigger.WEBHOOK, caller.name, input=each.input, dry_run=dry_run))
        if not dry_run:
            deliveries.set_replay(tx, each.delivery.id, run.id)
        views.append(view(tx, caller, core.base_url, run))
    return views


def _hooked(tx: Tx, caller: Caller, name: str) -> Webhook:
    entry = lookup.automation(tx, caller, name)
    if webhook := registry.definition(tx, entry.definition).webhook:
        return webhook
    raise Refusal(f"{name} has no webhook. Add a table [automations.{name}.webhook], which may be empty.")


def _delivery(tx: Tx, delivery_id: str) -> tuple[Delivery, Content]:
    digits = delivery_id.strip().lower().removeprefix("d")
    if digits.isdigit() and (found := deliveries.get(tx, lookup.number(digits) or 0)):
        return found
    cure = "`watchbill webhook deliveries NAME` shows them, and `webhook replay NAME --since 2h` replays many."
    raise NotFound(f"There is no delivery {delivery_id[:40]!r}. {cure}")

"""What people are told of webhooks and their deliveries."""

import json
from dataclasses import dataclass

from scheduler.service.views import iso
from storage import runs
from storage.deliveries import Content, Delivery


@dataclass(frozen=True, slots=True)
class HookView:
    name: str
    url: str
    public: bool  # false without public_url: then senders on other machines cannot reach it


@dataclass(frozen=True, slots=True)
class DeliveryView:
    id: str
    automation: str
    received_at: str
    status: str  # accepted, duplicate, ignored or refused
    reason: str | None
    message: str | None
    event: str | None
    key: str | None  # the sender's id for it, or what `dedupe` found
    run_id: str | None  # of a duplicate, the first delivery's run
    replay_run_id: str | None
    headers: dict[str, str] | None = None  # null in a list
    body: str | None = None  # likewise


@dataclass(frozen=True, slots=True)
class DeliveryPage:
    deliveries: list[DeliveryView]
    next_cursor: str | None


@dataclass(frozen=True, slots=True)
class Trial:
    status: str
    reason: str | None
    message: str | None
    event: str | None
    run_id: str | None


def delivery_view(delivery: Delivery, content: Content | None = None) -> DeliveryView:
    return DeliveryView(
        id=f"d{delivery.id}",
        automation=delivery.automation,
        received_at=iso(delivery.received_at),
        status=delivery.verdict,
        reason=delivery.reason,
        message=delivery.message,
        event=delivery.event,
        key=delivery.key,
        run_id=runs.label(delivery.run_id) if delivery.run_id else None,
        replay_run_id=runs.label(delivery.replay_id) if delivery.replay_id else None,
        headers=json.loads(content.headers) if content else None,
        body=content.body if content else None,
    )

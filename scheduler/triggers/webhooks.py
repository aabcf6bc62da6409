"""What a webhook makes of a delivery, or of a person's or an assistant's context. Nothing here touches the store."""

import hashlib
import re
from dataclasses import dataclass, replace
from enum import StrEnum

from pydantic import JsonValue

from scheduler.conditions import ConditionError
from scheduler.config.secrets import Scrubber
from scheduler.config.webhook import Payload, Sender, Webhook, find
from scheduler.errors import Refusal
from scheduler.triggers import payloads
from scheduler.triggers.excerpts import excerpt
from scheduler.triggers.payloads import Body, TooDeep, Unreadable
from scheduler.triggers.signatures import SCHEMES, Headers, header
from storage.deliveries import Verdict

LONGEST_LABEL = 200
UNREADABLE_KEPT = 10_000  # bytes, for the log
_OPENS_JSON = re.compile(r"\s*[{\[]")

# Where to look when the sender is not named. An id in the body is left out: it may well be the subject's own.
_ANY_ID = tuple(each.id for each in SCHEMES.values() if each.id and not each.id.startswith("body."))
_ANY_EVENT = (
    *(place for each in SCHEMES.values() for place in each.event if not place.startswith("body.")),
    *("body.event.type", "body.type", "body.event"),
)


class Reason(StrEnum):
    """Why a delivery starts no run, in the order of the checks."""

    HANDSHAKE = "handshake"
    UNREADABLE = "unreadable"
    PAUSED = "paused"
    EVENT = "event"
    CONDITION = "condition"
    CONDITION_ERROR = "condition_error"
    SCHEMA = "schema"
    QUEUE_FULL = "queue_full"


@dataclass(frozen=True, slots=True)
class Objection:
    reason: Reason
    message: str

    @property
    def verdict(self) -> Verdict:
        refused = self.reason in (Reason.UNREADABLE, Reason.SCHEMA, Reason.QUEUE_FULL)
        return Verdict.REFUSED if refused else Verdict.IGNORED


@dataclass(frozen=True, slots=True)
class Judgement:
    """Its texts are free of secrets."""

    body: str
    objection: Objection | None
    event: str | None = None
    key: str | None = None
    input: str | None = None  # what the run is given
    challenge: str | None = None  # what Slack wants to hear back


def judge(webhook: Webhook, headers: Headers, raw: bytes, scrub: Scrubber, event: str | None = None) -> Judgement:
    """`event` stands in for one that the delivery does not name."""
    ping = headers.get("x-github-event") == "ping"
    greeting = Objection(Reason.HANDSHAKE, "The sender checked that the webhook answers.")
    try:
        body = payloads.read(raw, headers.get("content-type", ""), scrub)
    except Unreadable as error:
        start = scrub(raw.decode(errors="replace"))[:UNREADABLE_KEPT]
        return Judgement(start, greeting if ping else Objection(Reason.UNREADABLE, str(error)))

    scheme = SCHEMES[webhook.signature] if isinstance(webhook.signature, Sender) else None
    event = _label(scheme.event if scheme else _ANY_EVENT, headers, body.value, scrub) or event
    challenge = _challenge(body.value) if webhook.signature in (Sender.SLACK, None) else None
    if ping or challenge:
        return Judgement(body.text, greeting, event, challenge=challenge)

    own = (webhook.dedupe and _text(find(webhook.dedupe, body.value))) or None
    key = own or _label((scheme.id, "idempotency-key") if scheme else _ANY_ID, headers, body.value, scrub)
    if objection := unwanted(webhook, headers, body.value, event) or invalid(webhook, body.value):
        return Judgement(body.text, replace(objection, message=scrub(objection.message)), event, key)
    return Judgement(body.text, None, event, key, run_input(webhook, body))


def unwanted(webhook: Webhook, headers: Headers, body: JsonValue, event: str | None) -> Objection | None:
    if webhook.events and (event or "").casefold() not in map(str.casefold, webhook.events):
        what = f"The event '{event}' is not" if event else "The delivery names no event, so it is not"
        return Objection(Reason.EVENT, f"{what} among the webhook's `events`.")
    try:
        holds = webhook.admits(excerpt(body, webhook.when or ""), headers, event)
    except ConditionError as error:
        return Objection(Reason.CONDITION_ERROR, str(error))
    return None if holds else Objection(Reason.CONDITION, "The webhook's `when` is false for it.")


def invalid(webhook: Webhook, body: JsonValue) -> Objection | None:
    mistake = webhook.mistake(body)
    return Objection(Reason.SCHEMA, f"The payload does not fit the webhook's schema. {mistake}") if mistake else None


def run_input(webhook: Webhook, body: Body) -> str | None:
    if webhook.payload is Payload.FIELDS:
        return payloads.dump(webhook.cut(body.value))
    return body.text if webhook.payload is Payload.FULL else None


def manual_input(webhook: Webhook, context: str | None, scrub: Scrubber) -> tuple[str | None, str | None]:
    """A manual run's context and input: a JSON object or array is a payload, and any other text a message."""
    if context is None or not _OPENS_JSON.match(context):
        return context, None
    try:
        body = payloads.read_json(context.encode(errors="surrogatepass"), scrub)
    except TooDeep:
        raise
    except Unreadable:
        return context, None
    if objection := invalid(webhook, body.value):
        raise Refusal(f"{objection.message} Correct the context, or give a message in plain words.")
    return None, run_input(webhook, body)


def _challenge(body: JsonValue) -> str | None:
    if isinstance(body, dict) and body.get("type") == "url_verification":
        challenge = body.get("challenge")
        return challenge if isinstance(challenge, str) else None
    return None


def _label(places: tuple[str | None, ...], headers: Headers, body: JsonValue, scrub: Scrubber) -> str | None:
    """The first that is there, of these headers and paths."""
    for place in filter(None, places):
        found = find(place.removeprefix("body."), body) if place.startswith("body.") else header(headers, place)
        if isinstance(found, str) and found:
            return _text(scrub(found))
    return None


def _text(value: JsonValue) -> str | None:
    """Short enough for an index. A key of several parts, such as `[id, action]`, needs them all."""
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
    if not parts or None in parts:
        return None
    text = value if isinstance(value, str) else payloads.dump(value)
    return text if len(text) <= LONGEST_LABEL else f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"

"""How each sender signs and labels its deliveries. Every HMAC is SHA-256, over the bytes as they came."""

import base64
import hmac
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from scheduler.config.webhook import CustomSignature, Encoding, Sender
from scheduler.errors import NotReady, Refusal

TOLERANCE = 300  # seconds either way, for a signed timestamp
Headers = Mapping[str, str]  # with names in lower case, and values read as Latin-1


class Unauthentic(Refusal):
    """The signature is missing, wrong or stale."""


def _base64_key(secret: str) -> bytes:
    try:
        if key := base64.b64decode(secret.removeprefix("whsec_") + "=="):
            return key
    except ValueError:
        pass
    raise NotReady("A Standard Webhooks secret is whsec_ followed by base64. Copy it again from the sender.")


@dataclass(frozen=True, slots=True)
class Scheme:
    header: str
    prefix: str = ""
    encoding: Encoding | None = Encoding.HEX  # None: the header holds the secret itself
    separator: str | None = None  # between the signatures of a sender that is changing its secret
    preamble: str = ""  # signed ahead of the body
    timestamp: tuple[str, str] | None = None  # its header, and its prefix there
    key: Callable[[str], bytes] = str.encode
    id: str | None = None  # a header, or a path that starts with "body."
    event: tuple[str, ...] = ()  # likewise; the first that is there


SCHEMES = {
    Sender.GITHUB: Scheme("x-hub-signature-256", "sha256=", id="x-github-delivery", event=("x-github-event",)),
    Sender.GITLAB: Scheme("x-gitlab-token", encoding=None, id="idempotency-key", event=("x-gitlab-event",)),
    Sender.SLACK: Scheme(
        "x-slack-signature",
        "v0=",
        preamble="v0:{timestamp}:",
        timestamp=("x-slack-request-timestamp", ""),
        id="body.event_id",
        event=("body.event.type", "body.type"),  # the second for a click or a shortcut
    ),
    Sender.STRIPE: Scheme(
        "stripe-signature",
        "v1=",
        separator=",",
        preamble="{timestamp}.",
        timestamp=("stripe-signature", "t="),
        id="body.id",
        event=("body.type",),
    ),
    Sender.LINEAR: Scheme("linear-signature", id="linear-delivery", event=("linear-event",)),
    Sender.SENTRY: Scheme("sentry-hook-signature", event=("sentry-hook-resource",)),
    Sender.PAGERDUTY: Scheme(
        "x-pagerduty-signature", "v1=", separator=",", id="x-webhook-id", event=("body.event.event_type",)
    ),
    Sender.SHOPIFY: Scheme(
        "x-shopify-hmac-sha256", encoding=Encoding.BASE64, id="x-shopify-webhook-id", event=("x-shopify-topic",)
    ),
    Sender.STANDARD: Scheme(
        "webhook-signature",
        "v1,",
        Encoding.BASE64,
        separator=" ",
        preamble="{id}.{timestamp}.",
        timestamp=("webhook-timestamp", ""),
        key=_base64_key,
        id="webhook-id",
        event=("body.type", "x-gitlab-event"),  # GitLab signs this way when it is given a signing token
    ),
}
ALIASES = {f"webhook-{part}": f"svix-{part}" for part in ("id", "timestamp", "signature")}
# Other senders put the webhook's own id in a header of this name, and all but their first delivery would be duplicates.
ONLY_BESIDE = {"x-webhook-id": SCHEMES[Sender.PAGERDUTY].header}


def scheme_of(signature: Sender | CustomSignature) -> Scheme:
    if isinstance(signature, CustomSignature):
        return Scheme(signature.header.lower(), signature.prefix, signature.encoding)
    return SCHEMES[signature]


def header(headers: Headers, name: str) -> str | None:
    if name in ONLY_BESIDE and ONLY_BESIDE[name] not in headers:
        return None
    return headers.get(name) or headers.get(ALIASES.get(name, name))


def verify(signature: Sender | CustomSignature, secret: str, headers: Headers, body: bytes, now: float) -> None:
    """Raises Unauthentic, or NotReady if the secret cannot be a key."""
    scheme = scheme_of(signature)
    offered = _values(scheme, headers, scheme.header, scheme.prefix)
    timestamp = _values(scheme, headers, *scheme.timestamp)[0] if scheme.timestamp else ""
    preamble = scheme.preamble.format(timestamp=timestamp, id=header(headers, scheme.id or "") or "")
    expected = scheme.key(secret)
    if scheme.encoding:
        mac = hmac.new(expected, preamble.encode("latin-1"), "sha256")
        mac.update(body)
        expected = mac.hexdigest().encode() if scheme.encoding is Encoding.HEX else base64.b64encode(mac.digest())
    if scheme.encoding is Encoding.HEX:
        offered = [each.lower() for each in offered]
    if not any(hmac.compare_digest(each.encode("latin-1"), expected) for each in offered):
        raise Unauthentic(f"The {scheme.header} header does not match. Give the sender and Watchbill the same secret.")
    if timestamp and not (re.fullmatch("[0-9]{1,12}", timestamp) and abs(now - int(timestamp)) <= TOLERANCE):
        raise Unauthentic("The signed timestamp is over five minutes off. Sign it afresh, and check both clocks.")


def _values(scheme: Scheme, headers: Headers, name: str, prefix: str) -> list[str]:
    text = header(headers, name) or ""
    parts = map(str.strip, text.split(scheme.separator) if scheme.separator else [text])
    values = [part.removeprefix(prefix) for part in parts if part.startswith(prefix) and part != prefix]
    if not values:
        form = f" with {prefix}..." if prefix else ""
        raise Unauthentic(f"There is no {name} header{form}. Set the webhook's secret at the sender.")
    return values

"""Each sender's requests are built here from its own description, and not from the product's table."""

import base64
import hmac
import json
import random
from datetime import UTC, datetime

import pytest
import standardwebhooks
import stripe

from scheduler.config.webhook import CustomSignature, Encoding, Sender
from scheduler.errors import NotReady
from scheduler.triggers.signatures import Unauthentic, verify
from tests.support.hooks import hooked, sending

NOW = 1_894_003_200  # where the tests' clock stands
KEY = b"thirty-two bytes of signing key."
SECRET = "whsec_" + base64.b64encode(KEY).decode()
BODY = '{"id": "one", "event_id": "one", "type": "made", "event": {"type": "made", "event_type": "made"}, "é": 1}'


def mac(text, secret):
    return hmac.digest(secret.encode(), text.encode(), "sha256")


def standard(body, secret, at, family="webhook"):
    signature = standardwebhooks.Webhook(secret).sign("one", datetime.fromtimestamp(at, UTC), body)
    return {f"{family}-id": "one", f"{family}-timestamp": str(at), f"{family}-signature": signature}


SENDERS = {
    "github": lambda body, secret, at: {
        "x-hub-signature-256": f"sha256={mac(body, secret).hex()}",
        "x-github-delivery": "one",
        "x-github-event": "made",
    },
    "gitlab": lambda body, secret, at: {"x-gitlab-token": secret, "idempotency-key": "one", "x-gitlab-event": "made"},
    "slack": lambda body, secret, at: {
        "x-slack-signature": "v0=" + mac(f"v0:{at}:{body}", secret).hex(),
        "x-slack-request-timestamp": str(at),
    },
    "stripe": lambda body, secret, at: {
        "stripe-signature": stripe.WebhookSignature.generate_signature_header(payload=body, secret=secret, timestamp=at)
    },
    "linear": lambda body, secret, at: {
        "linear-signature": mac(body, secret).hex(),
        "linear-delivery": "one",
        "linear-event": "made",
    },
    "sentry": lambda body, secret, at: {
        "sentry-hook-signature": mac(body, secret).hex(),
        "sentry-hook-resource": "made",
    },
    "pagerduty": lambda body, secret, at: {
        "x-pagerduty-signature": f"v1={mac(body, secret).hex()}",
        "x-webhook-id": "one",
    },
    "shopify": lambda body, secret, at: {
        "x-shopify-hmac-sha256": base64.b64encode(mac(body, secret)).decode(),
        "x-shopify-webhook-id": "one",
        "x-shopify-topic": "made",
    },
    "standard": standard,
}


def check(sender, headers, body=BODY):
    verify(Sender(sender), SECRET, headers, body.encode(), NOW)


async def test_each_senders_delivery_is_accepted_with_its_event_and_id(cores):
    assert set(SENDERS) == set(Sender)
    config = "".join(hooked(f'signature = "{name}"\nsecret = "{SECRET}"', name) for name in SENDERS)
    async with sending(cores, config) as hooks:
        for name, sign in SENDERS.items():
            await hooks.post(BODY.encode(), sign(BODY, SECRET, NOW), name)
            (logged,) = await hooks.log(name)
            assert (logged.status, logged.event) == ("accepted", "made"), name
            assert logged.key == (None if name == "sentry" else "one"), name


async def test_slacks_interactions_and_gitlabs_signed_deliveries_have_their_events(cores):
    config = "".join(hooked(f'signature = "{name}"\nsecret = "{SECRET}"', name) for name in ("slack", "standard"))
    click, push = '{"type": "block_actions"}', '{"object_kind": "push"}'
    async with sending(cores, config) as hooks:
        await hooks.post(click.encode(), SENDERS["slack"](click, SECRET, NOW), "slack")
        await hooks.post(push.encode(), standard(push, SECRET, NOW) | {"x-gitlab-event": "Push Hook"}, "standard")
        assert [(await hooks.log(name))[0].event for name in ("slack", "standard")] == ["block_actions", "Push Hook"]


async def test_a_webhooks_own_id_is_not_taken_for_a_deliverys(cores):
    own, pagerduty = {"X-Webhook-Id": "one"}, SENDERS["pagerduty"](BODY, SECRET, NOW)
    async with sending(cores, hooked()) as hooks:
        verdicts = [(await hooks.post(BODY.encode(), each))["status"] for each in (own, own, pagerduty, pagerduty)]
    assert verdicts == ["accepted", "accepted", "accepted", "duplicate"]


@pytest.mark.parametrize("sender", SENDERS)
def test_another_secret_or_no_signature_is_refused(sender):
    with pytest.raises(Unauthentic, match="does not match"):
        check(sender, SENDERS[sender](BODY, "whsec_b3RoZXIh", NOW))
    with pytest.raises(Unauthentic, match="There is no"):
        check(sender, {})


@pytest.mark.parametrize("sender", sorted(SENDERS.keys() - {"gitlab"}))
def test_the_signature_covers_the_bytes_and_not_their_meaning(sender):
    with pytest.raises(Unauthentic):
        check(sender, SENDERS[sender](BODY, SECRET, NOW), json.dumps(json.loads(BODY)))


@pytest.mark.parametrize("sender", SENDERS)
@pytest.mark.parametrize("rubbish", ["é", "=", ",, ,", "t=é,v1=é", "v1,{0}", "sha256=", "9" * 5000], ids=range(7))
def test_rubbish_in_the_headers_is_refused_like_any_wrong_signature(sender, rubbish):
    with pytest.raises(Unauthentic):
        check(sender, dict.fromkeys(SENDERS[sender](BODY, SECRET, NOW), rubbish))


@pytest.mark.parametrize("sender", SENDERS)
def test_a_mangled_header_never_lets_another_body_through_or_raises_anything_else(sender):
    chance, signed = (
        random.Random(sender),
        SENDERS[sender](BODY, "whsec_b3RoZXIh" if sender == "gitlab" else SECRET, NOW),
    )
    for _ in range(2_000):
        name = chance.choice(sorted(signed))
        start, end = sorted(chance.choices(range(len(signed[name]) + 1), k=2))
        noise = "".join(chance.choices("=, .{}tv01\t\xe9\xff-", k=chance.randrange(5)))
        with pytest.raises(Unauthentic):
            check(sender, signed | {name: signed[name][:start] + noise + signed[name][end:]}, BODY + " ")


@pytest.mark.parametrize("sender", ["slack", "stripe", "standard"])
@pytest.mark.parametrize("direction", [-1, 1])
def test_a_signed_timestamp_is_good_for_five_minutes(sender, direction):
    check(sender, SENDERS[sender](BODY, SECRET, NOW + 300 * direction))
    with pytest.raises(Unauthentic, match="five minutes"):
        check(sender, SENDERS[sender](BODY, SECRET, NOW + 301 * direction))


@pytest.mark.parametrize(
    ("sender", "header", "other"),
    [
        ("stripe", "stripe-signature", "v1=00ff,v0=00ff,"),
        ("pagerduty", "x-pagerduty-signature", "v1=00ff, "),
        ("standard", "webhook-signature", "v1,AAAA v1a,AAAA "),
    ],
)
def test_one_good_signature_among_several_is_enough(sender, header, other):
    headers = SENDERS[sender](BODY, SECRET, NOW)
    check(sender, headers | {header: other + headers[header]})
    with pytest.raises(Unauthentic):
        check(sender, headers | {header: other})


def test_svix_headers_stand_for_the_standard_ones_and_the_id_is_signed():
    headers = standard(BODY, SECRET, NOW, "svix")
    check("standard", headers)
    with pytest.raises(Unauthentic):
        check("standard", headers | {"svix-id": "two"})


def test_a_standard_secret_that_is_not_base64_is_the_owners_mistake():
    with pytest.raises(NotReady, match="whsec_"):
        verify(Sender.STANDARD, "whsec_!!!", standard(BODY, SECRET, NOW), BODY.encode(), NOW)


@pytest.mark.parametrize(
    ("encoding", "written"),
    [(Encoding.HEX, mac(BODY, SECRET).hex().upper()), (Encoding.BASE64, base64.b64encode(mac(BODY, SECRET)).decode())],
)
def test_a_custom_hmac_takes_its_header_prefix_and_encoding(encoding, written):
    custom = CustomSignature(header="X-Seal", prefix="mac ", encoding=encoding)
    verify(custom, SECRET, {"x-seal": f"mac {written}"}, BODY.encode(), NOW)
    with pytest.raises(Unauthentic):
        verify(custom, SECRET, {"x-seal": written}, BODY.encode(), NOW)

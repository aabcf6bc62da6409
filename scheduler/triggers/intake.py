"""Takes deliveries in. The log row, the claim on its key and the run are one commit, and the answer follows it."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from scheduler.config import registry
from scheduler.config.environment import Environment
from scheduler.config.secrets import REDACTED, Scrubber
from scheduler.config.webhook import Webhook
from scheduler.errors import Full, NotFound, NotReady, Refusal
from scheduler.runs import lifecycle
from scheduler.runs.lifecycle import Order
from scheduler.triggers import payloads, signatures
from scheduler.triggers.signatures import Headers
from scheduler.triggers.webhooks import Judgement, Objection, Reason, judge
from storage import automations, deliveries
from storage.automations import Entry
from storage.database import Tx
from storage.deliveries import Verdict
from storage.runs import Trigger
from storage.store import Store

LARGE = 64_000  # bytes; a larger body is judged off the event loop
TOKEN_BYTES = 32
_TOKEN = re.compile(r"[\w-]{43}", re.ASCII)
_CREDENTIAL = re.compile(
    r"auth|cookie|credential|hmac|jwt|pass|secret|session|signature|token|(?<!idempotency-)(?<!event-)key"
)


@dataclass(frozen=True, slots=True)
class Receipt:
    verdict: Verdict
    run_id: int | None = None
    objection: Objection | None = None
    challenge: str | None = None


@dataclass(frozen=True, slots=True)
class _Hook:
    token: str
    automation: str
    definition: str
    webhook: Webhook


class _Outdated(Refusal):
    """The token or the definition has changed since it was looked up."""


class Intake:
    """Remembers what each token leads to, which saves a read. The commit, or a refusal, checks that it still does."""

    def __init__(self, store: Store, now: Callable[[], float]) -> None:
        self._store = store
        self._now = now
        self._hooks: dict[str, _Hook] = {}
        self._one_large_body = asyncio.Lock()  # parsed JSON can take twenty times the room of its text

    async def receive(
        self,
        token: str,
        headers: Headers,
        read_body: Callable[[], Awaitable[bytes]],
        environment: Environment,
        scrub: Scrubber,
    ) -> Receipt:
        """Raises NotFound, TooLarge, Unauthentic, NotReady or StoreError, and then nothing was stored."""
        hook = self._hooks.get(token) or await self._look_up(token)
        raw = None
        while True:
            try:
                raw = await read_body() if raw is None else raw
                self._authenticate(hook, headers, raw, environment)
                return await self._take(hook, headers, raw, scrub)
            except (Refusal, NotReady) as error:
                remembered, hook = hook, await self._look_up(token)
                if raw is None or (hook == remembered and not isinstance(error, _Outdated)):
                    raise

    async def _look_up(self, token: str) -> _Hook:
        hook = await self._store.read(_hook, token) if _TOKEN.fullmatch(token) else None
        if hook is None:
            self._hooks.pop(token, None)
            raise NotFound("There is no webhook at this URL. `watchbill webhook url NAME` prints the current one.")
        self._hooks[token] = hook
        return hook

    def _authenticate(self, hook: _Hook, headers: Headers, raw: bytes, environment: Environment) -> None:
        if hook.webhook.signature is None:
            return
        if not (secret := environment.expand(hook.webhook.secret or "")):
            raise NotReady(f"The webhook secret of {hook.automation} is empty.")
        signatures.verify(hook.webhook.signature, secret, headers, raw, self._now())

    async def _take(self, hook: _Hook, headers: Headers, raw: bytes, scrub: Scrubber) -> Receipt:
        # Proxies repeat the URL in headers, and GitHub's ping has it in the body.
        headers = {name: value.replace(hook.token, REDACTED) for name, value in headers.items()}
        raw = raw.replace(hook.token.encode(), REDACTED.encode())
        if len(raw) <= LARGE:
            judgement = judge(hook.webhook, headers, raw, scrub)
        else:
            async with self._one_large_body:
                judgement = await asyncio.to_thread(judge, hook.webhook, headers, raw, scrub)
        return await self._store.write(_record, hook, judgement, _loggable(hook.webhook, headers, scrub))


def _loggable(webhook: Webhook, headers: Headers, scrub: Scrubber) -> str:
    own = webhook.signature and signatures.scheme_of(webhook.signature).header
    kept = {name: scrub(value) for name, value in headers.items() if name != own and not _CREDENTIAL.search(name)}
    return payloads.dump({**kept})


def _hook(tx: Tx, token: str) -> _Hook | None:
    if (name := deliveries.addressee(tx, token)) is None:
        return None
    entry = automations.require(tx, name)
    webhook = registry.definition(tx, entry.definition).webhook
    return _Hook(token, name, entry.definition, webhook) if webhook and entry.removed_at is None else None


def _record(tx: Tx, hook: _Hook, judgement: Judgement, headers: str) -> Receipt:
    entry = automations.require(tx, hook.automation)
    if entry.definition != hook.definition or entry.removed_at or deliveries.token(tx, entry.name) != hook.token:
        raise _Outdated
    receipt = _decide(tx, entry, judgement)
    in_its_run = receipt.verdict is Verdict.ACCEPTED and judgement.input == judgement.body
    deliveries.log(
        tx,
        entry.name,
        verdict=receipt.verdict,
        reason=receipt.objection.reason if receipt.objection else None,
        message=receipt.objection.message if receipt.objection else None,
        event=judgement.event,
        key=judgement.key,
        run_id=receipt.run_id,
        headers=headers,
        body=None if in_its_run else judgement.body,
    )
    return receipt


def _decide(tx: Tx, entry: Entry, judgement: Judgement) -> Receipt:
    objection, key = judgement.objection, judgement.key
    if entry.paused and not (objection and objection.reason in (Reason.HANDSHAKE, Reason.UNREADABLE)):
        objection = Objection(Reason.PAUSED, "The automation is paused. The delivery is logged, and can be replayed.")
    if objection:
        return Receipt(objection.verdict, objection=objection, challenge=judgement.challenge)
    if key and (first := deliveries.claimant(tx, entry.name, key)):
        return Receipt(Verdict.DUPLICATE, first)
    try:
        run = lifecycle.enqueue(tx, entry, Order(Trigger.WEBHOOK, "webhook", input=judgement.input))
    except Full as error:
        return Receipt(Verdict.REFUSED, objection=Objection(Reason.QUEUE_FULL, str(error)))
    assert run, "only a schedule's occurrence can have its run already"
    if key:
        deliveries.claim(tx, entry.name, key, run.id)
    return Receipt(Verdict.ACCEPTED, run.id)

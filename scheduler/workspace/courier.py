"""Empties the outbox. Each channel is served on its own, so that one that hangs delays no other."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass

from scheduler.clock import Clock
from scheduler.config.environment import Environment
from scheduler.config.secrets import Scrubber
from scheduler.config.settings import Settings
from scheduler.errors import NotReady, Unreachable
from scheduler.workspace import channels
from scheduler.workspace.notices import Message
from storage import notices
from storage.database import StoreError
from storage.store import Store

log = logging.getLogger(__name__)
FIRST_DELAY = 5.0
LONGEST_DELAY = 3_600.0
MAX_ATTEMPTS = 34  # about a day's worth
LEASE = 2 * channels.TIMEOUT
LISTENING = 1.0  # the daemon takes its port just after the core has started, and links need it
GRACE = 3.0  # at shutdown, for a notice on its way; one that is not recorded as sent is sent again


@dataclass(frozen=True, slots=True)
class Surroundings:
    """What can change while notices wait."""

    settings: Settings
    environment: Environment
    scrub: Scrubber
    base_url: str | None


async def deliver(store: Store, clock: Clock, surroundings: Callable[[], Surroundings]) -> None:
    if surroundings().base_url is None:
        await asyncio.sleep(LISTENING)
    sending: dict[str, asyncio.Task[None]] = {}
    with store.signals.watch(notices.OUTBOX) as news:

        async def serve(channel: str) -> None:
            try:
                await _send_next(store, channel, surroundings)
            except StoreError as error:
                log.warning("The outbox cannot be updated: %s", error)
                await clock.wait(clock.now() + FIRST_DELAY)
            finally:
                del sending[channel]
                news.set()

        try:
            while True:
                news.clear()
                due = await store.read(notices.next_due)
                for channel, instant in due.items():
                    if instant <= clock.now() and channel not in sending:
                        sending[channel] = asyncio.create_task(serve(channel))
                later = [instant for channel, instant in due.items() if channel not in sending]
                await (clock.wait(min(later), news) if later else news.wait())
        finally:
            if sending:
                _, late = await asyncio.wait(sending.values(), timeout=GRACE)
                for task in late:
                    task.cancel()
                await asyncio.gather(*late, return_exceptions=True)


async def send(surroundings: Surroundings, channel: str, message: Message) -> str | None:
    """Why the message did not arrive, or None if it did."""
    from anyio import to_thread

    url = surroundings.settings.channels.get(channel)
    if url is None:
        return "It is no longer under [channels]."
    link = surroundings.base_url and surroundings.base_url + message.path
    texts = (surroundings.scrub(message.title), surroundings.scrub(message.body))
    try:
        url = surroundings.environment.expand(url)
        await to_thread.run_sync(channels.send, url, message.tone, *texts, link, abandon_on_cancel=True)
    except (NotReady, Unreachable) as error:
        return surroundings.scrub(str(error))
    except Exception as error:
        log.exception("Sending to the channel %s failed", channel)
        return f"Sending raised {type(error).__name__}; the daemon's log has more."
    return None


async def _send_next(store: Store, channel: str, surroundings: Callable[[], Surroundings]) -> None:
    notice = await store.write(notices.claim, channel, LEASE)
    if notice is None:
        return
    error = await send(surroundings(), channel, Message(notice.tone, notice.title, notice.body, notice.path))
    if error:
        log.warning("The notice %d to the channel %s failed: %s", notice.id, channel, error)
    if error and notice.attempts < MAX_ATTEMPTS:
        await store.write(notices.postpone, notice, error, min(FIRST_DELAY * 2 ** (notice.attempts - 1), LONGEST_DELAY))
    else:
        await store.write(notices.settle, notice, error)

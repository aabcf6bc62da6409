"""Trying the channels, and seeing what became of each notice."""

import asyncio
from dataclasses import dataclass

from scheduler.service import lookup
from scheduler.service.caller import Caller
from scheduler.service.core import Core
from scheduler.service.views import iso
from scheduler.workspace.courier import Surroundings, send
from scheduler.workspace.notices import Message
from storage import notices, runs
from storage.database import Tx
from storage.notices import Tone


@dataclass(frozen=True, slots=True)
class Trial:
    channel: str
    error: str | None


@dataclass(frozen=True, slots=True)
class NoticeView:
    channel: str
    automation: str
    run_id: str | None
    title: str
    status: str  # pending, sent or failed
    attempts: int
    error: str | None
    created_at: str
    next_attempt: str | None


async def trial(core: Core, caller: Caller) -> list[Trial]:
    """Send a trial to every channel. One that takes it is then sent the notices that it has missed."""
    caller.require_admin("send a trial notice")
    surroundings = Surroundings(core.settings, core.environment, core.scrub, core.base_url)

    async def attempt(channel: str) -> Trial:
        message = Message(Tone.INFO, "A trial notice from Watchbill", f"The channel '{channel}' works.", "/")
        error = await send(surroundings, channel, message)
        if error is None:
            await core.store.write(notices.revive, channel)
        return Trial(channel, error)

    return await asyncio.gather(*map(attempt, core.settings.channels))


async def page(core: Core, caller: Caller, run_id: str | None = None, limit: int = 20) -> list[NoticeView]:
    """The notices of the past week and those still to be sent, the newest first."""
    caller.require_person("list notices")

    def read(tx: Tx) -> list[notices.Notice]:
        return notices.page(tx, lookup.run(tx, caller, run_id).id if run_id else None, lookup.page_size(limit))

    return [
        NoticeView(
            channel=notice.channel,
            automation=notice.automation,
            run_id=runs.label(notice.run) if notice.run else None,
            title=notice.title,
            status=notice.status,
            attempts=notice.attempts,
            error=notice.error,
            created_at=iso(notice.created_at),
            next_attempt=iso(notice.due_at),
        )
        for notice in await core.store.read(read)
    ]

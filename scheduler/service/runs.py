"""Starting, awaiting, listing and cancelling runs."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from dataclasses import replace

from scheduler.config import registry
from scheduler.config.values import fixed_word, nearest
from scheduler.errors import Forbidden, NotFound, Refusal
from scheduler.runs import lifecycle
from scheduler.runs.lifecycle import Order
from scheduler.service import lookup
from scheduler.service.caller import Caller
from scheduler.service.core import Core
from scheduler.service.once import once
from scheduler.service.run_views import view
from scheduler.service.views import RunPage, RunView
from scheduler.triggers.webhooks import manual_input
from storage import automations, runs, steps
from storage.automations import Entry
from storage.database import Tx
from storage.runs import Run, Status, Trigger
from storage.steps import Kind

Progress = Callable[[int, str], Awaitable[None]]
MAX_CONTEXT = 500_000
CANCEL_WAIT = 5.0
AT_WORK = (Status.QUEUED, Status.RUNNING)


def order(tx: Tx, caller: Caller, entry: Entry, wanted: Order) -> Run:
    """Queue a run in a caller's name, if the caller may."""
    if entry.paused and not caller.is_person:
        if registry.definition(tx, entry.definition).draft:
            raise Forbidden(f"{entry.name} is a draft. A person must review it and `watchbill resume {entry.name}`.")
        if not wanted.dry_run:
            raise Forbidden(f"{entry.name} is paused. You can try it with dry_run; a person can resume it.")
    run = lifecycle.enqueue(tx, entry, replace(wanted, started_by=caller.name, caller=caller.id, occurrence=None))
    assert run, "only an occurrence can have a run already"
    return run


async def start(
    core: Core,
    caller: Caller,
    name: str,
    context: str | None = None,
    dry_run: bool = False,
    idempotency_key: str | None = None,
) -> str:
    if context and len(context) > MAX_CONTEXT:
        raise Refusal(f"The context has {len(context):,} characters, and the limit is {MAX_CONTEXT:,}. Shorten it.")
    text = core.scrub(context) if context and context.strip() else None

    def begin(tx: Tx) -> int:
        if caller.is_person and name in core.loaded.broken and not automations.get(tx, name):
            raise NotFound("\n".join(str(each) for each in core.loaded.problems if each.automation == name))
        entry = lookup.automation(tx, caller, name)
        webhook = registry.definition(tx, entry.definition).webhook
        message, payload = manual_input(webhook, text, core.scrub) if webhook else (text, None)
        wanted = Order(Trigger.MANUAL, caller.name, context=message, input=payload, dry_run=dry_run)
        return once(tx, caller, (name, text, dry_run), lambda: order(tx, caller, entry, wanted).id, idempotency_key)

    return runs.label(await core.store.write(begin))


async def run(
    core: Core,
    caller: Caller,
    name: str,
    context: str | None = None,
    dry_run: bool = False,
    idempotency_key: str | None = None,
    wait_seconds: float = 30,
    progress: Progress | None = None,
) -> RunView:
    run_id = await start(core, caller, name, context, dry_run, idempotency_key)
    return await get(core, caller, run_id, wait_seconds, progress=progress)


async def get(
    core: Core,
    caller: Caller,
    run_id: str,
    wait_seconds: float = 0,
    steps: bool = False,
    offset: int = 0,
    progress: Progress | None = None,
) -> RunView:
    """Return when the run ends, when it needs a person, or when the wait is over."""
    if not 0 <= offset < 2**30:
        raise Refusal("That offset is not valid. Pass the next_offset of the page before, or leave it out.")
    steps_after = 0 if steps else None
    if wait_seconds > 0 and (settled := await _wait(core, caller, run_id, wait_seconds, offset, steps_after, progress)):
        return settled
    return await core.store.read(_view, core, caller, run_id, offset, steps_after)


async def follow(core: Core, caller: Caller, run_id: str, after: int = 0, wait_seconds: float = 0) -> RunView:
    """The run with its steps past `after`, as soon as there are any, or as soon as anything else about it changes."""
    with ExitStack() as stack:
        news = _watch(stack, core, run_id, with_steps=True)
        seen = await core.store.read(_view, core, caller, run_id, 0, after)
        if seen.steps or seen.finished_at or wait_seconds <= 0:
            return seen
        with suppress(TimeoutError):
            await asyncio.wait_for(news.wait(), wait_seconds)
    return await core.store.read(_view, core, caller, run_id, 0, after)


def _view(tx: Tx, core: Core, caller: Caller, run_id: str, offset: int, steps_after: int | None) -> RunView:
    return view(tx, caller, core.base_url, lookup.run(tx, caller, run_id), offset=offset, steps_after=steps_after)


def _watch(stack: ExitStack, core: Core, run_id: str, with_steps: bool) -> asyncio.Event:
    news, number = asyncio.Event(), lookup.number(run_id) or 0
    for topic in (runs.status_topic(number), *[steps.topic(number)] * with_steps):
        stack.enter_context(core.store.signals.listen(topic, news.set))
    return news


async def _wait(
    core: Core,
    caller: Caller,
    run_id: str,
    seconds: float,
    offset: int,
    steps_after: int | None,
    progress: Progress | None,
) -> RunView | None:
    """None if the run is still at work when the time is up."""
    told = 0
    read = core.store.glance if steps_after is None else core.store.read

    def look(tx: Tx) -> tuple[RunView | None, list[steps.Step]]:
        found = lookup.run(tx, caller, run_id)
        fresh = steps.outline(tx, found.id, 200, told) if progress else []
        if found.status in AT_WORK:
            return None, fresh
        return view(tx, caller, core.base_url, found, offset=offset, steps_after=steps_after), fresh

    with ExitStack() as stack, suppress(TimeoutError):
        news = _watch(stack, core, run_id, with_steps=progress is not None)
        async with asyncio.timeout(seconds):
            while True:
                news.clear()
                settled, fresh = await read(look)
                for step in fresh:
                    told = step.number
                    if progress and (words := _doing(step)):
                        await progress(step.number, words)
                if settled:
                    return settled
                await news.wait()
    return None


def _doing(step: steps.Step) -> str | None:
    return {
        Kind.INSTRUCTIONS: f"{step.agent} is at work",
        Kind.CALL: f"Calling {step.tool}",
        Kind.EVENT: step.text,
    }.get(Kind(step.kind))


async def page(
    core: Core,
    caller: Caller,
    name: str | None = None,
    status: str | None = None,
    limit: int = 20,
    cursor: str | None = None,
) -> RunPage:
    size, wanted, before = lookup.page_size(limit), _status(status), lookup.position(cursor)

    def read(tx: Tx) -> RunPage:
        automation = lookup.automation(tx, caller, name, or_removed=True).name if name else None
        found = runs.page(
            tx,
            automation=automation,
            exposed_only=not (caller.is_person or automation),
            among=caller.agents,
            status=wanted,
            before=before,
            limit=size + 1,
        )
        views = [view(tx, caller, core.base_url, each) for each in found[:size]]
        return RunPage(views, views[-1].run_id if len(found) > size else None)

    return await core.store.read(read)


def _status(word: str | None) -> Status | None:
    if word and fixed_word(word) not in list(Status):
        raise Refusal(f"There is no status {word[:40]!r}.{nearest(word, Status)} Use one of {', '.join(Status)}.")
    return Status(fixed_word(word)) if word else None


async def cancel(core: Core, caller: Caller, run_id: str) -> RunView:
    """Return once the run has ended, with all its processes. A run that has ended already stays as it is."""
    await core.store.write(lambda tx: lifecycle.cancel(tx, lookup.run(tx, caller, run_id), caller.name))
    return await get(core, caller, run_id, CANCEL_WAIT)


async def rerun(core: Core, caller: Caller, run_ids: list[str]) -> list[RunView]:
    """New runs with the same context and payload, under today's definitions. All are queued, or none."""
    caller.require_person("rerun")
    return await core.store.write(
        lambda tx: [_again(tx, core, caller, lookup.run(tx, caller, each)) for each in dict.fromkeys(run_ids)]
    )


async def rerun_matching(
    core: Core, caller: Caller, name: str, status: str | None = None, since: float | None = None
) -> list[RunView]:
    caller.require_person("rerun")
    wanted = _status(status)

    def matching(tx: Tx) -> list[str]:
        automation = lookup.automation(tx, caller, name).name
        found = runs.page(tx, automation=automation, status=wanted, since=since, limit=lifecycle.MAX_QUEUED + 1)
        return [each.label for each in reversed(found) if each.finished_at]

    # The search may go through a long history, which must not hold the writer.
    return await rerun(core, caller, await core.store.read(matching))


def _again(tx: Tx, core: Core, caller: Caller, old: Run) -> RunView:
    if old.finished_at is None:
        raise Refusal(f"{old.label} has not ended yet. Wait for it, or cancel it first.")
    texts = runs.texts(tx, old.id)
    trigger = Trigger.WEBHOOK if old.trigger == Trigger.WEBHOOK else Trigger.MANUAL
    wanted = Order(
        trigger, caller.name, context=texts.get("context"), input=texts.get("input"), dry_run=bool(old.dry_run)
    )
    return view(tx, caller, core.base_url, order(tx, caller, lookup.automation(tx, caller, old.automation), wanted))

"""Which events people are told of, and in what words. Each notice is queued in its event's own transaction."""

from collections.abc import Iterable
from dataclasses import dataclass

from scheduler.config.automation import Automation
from scheduler.config.values import Occasion, format_duration
from scheduler.workspace.board import cut
from storage import notices, steps
from storage.database import Tx
from storage.issues import Issue
from storage.notices import Tone
from storage.runs import Outcome, Run, Status

MAX_BODY = 30_000
MAX_ARGUMENTS = 1_000
DAY = 86_400.0 - 600  # a little short, so that a daily run that ends sooner than yesterday's is still a day later
HOLDS = {"daily_budget": "a daily budget is spent", "runtime_offline": "a model or connector cannot be reached"}


@dataclass(frozen=True, slots=True)
class Message:
    tone: str
    title: str
    body: str
    path: str  # of its page in the console


def ending(tx: Tx, run: Run, automation: Automation, issue: Issue | None, output: str | None) -> None:
    path = f"/issues/{issue.number}" if issue else f"/runs/{run.label}"
    body = _paragraphs(run.message, (output or "")[: MAX_BODY + 1])
    if run.status == Status.SUCCEEDED:
        _success(tx, run, automation, issue.title if issue else automation.name, body, path)
    elif run.status != Status.CANCELLED and run.reason != "filtered":
        _mishap(tx, run, automation, body, path)


def _success(tx: Tx, run: Run, automation: Automation, about: str, body: str, path: str) -> None:
    """The end of a streak and the result that ends it make one notice."""
    streak = notices.end_streak(tx, automation.name)
    relief = f"{automation.name} works again, after {streak:,} failed or skipped run{'s' * (streak > 1)}."
    empty = run.outcome == Outcome.NOTHING_FOUND
    if (Occasion.NOTHING_FOUND if empty else Occasion.RESULT) in automation.notify_on:
        plain = run.outcome == Outcome.DONE
        tone = Tone.SUCCESS if plain else Tone.INFO if empty else Tone.WARNING
        title = about if plain else f"{about}: {str(run.outcome).replace('_', ' ')}"
        _queue(tx, automation, Message(tone, title, _paragraphs(relief if streak else None, body), path), run)
    elif streak:
        _queue(tx, automation, Message(Tone.SUCCESS, f"{automation.name} works again", relief, path), run)


def _mishap(tx: Tx, run: Run, automation: Automation, body: str, path: str) -> None:
    length, told_at = notices.lengthen_streak(tx, automation.name)
    failed = run.status == Status.FAILED
    if (Occasion.FAILURE if failed else Occasion.SKIPPED) not in automation.notify_on:
        return
    if told_at is not None and 0 <= tx.now - told_at < DAY:
        return
    notices.tell_streak(tx, automation.name)
    title = f"{automation.name} {'failed' if failed else 'was skipped'} ({run.reason})"
    tally = f"{length:,} runs in a row have failed or been skipped." if length > 1 else None
    _queue(
        tx, automation, Message(Tone.FAILURE if failed else Tone.WARNING, title, _paragraphs(tally, body), path), run
    )


def approval(tx: Tx, run: Run, automation: Automation) -> None:
    step = steps.unsettled(tx, run.id)
    if step is None or Occasion.APPROVAL not in automation.notify_on:
        return
    within = f" within {format_duration(round(run.deadline - tx.now))}" if run.deadline else ""
    body = _paragraphs(
        f"{'The dry run' if run.dry_run else 'The run'} {run.label} waits to call {step.tool}. "
        f"Decide{within}, at the link or with `watchbill approve {run.label}` or `watchbill deny {run.label}`.",
        step.rationale and f"Its reason: {cut(step.rationale, MAX_ARGUMENTS)}",
        step.arguments and f"Its arguments: {cut(step.arguments, MAX_ARGUMENTS)}",
    )
    _queue(tx, automation, Message(Tone.WARNING, f"{automation.name} needs approval", body, f"/runs/{run.label}"), run)


def paused(tx: Tx, run: Run, automation: Automation, issue: Issue, body: str) -> None:
    if Occasion.FAILURE in automation.notify_on:
        _queue(tx, automation, Message(Tone.FAILURE, issue.title, body, f"/issues/{issue.number}"), run)


def hold(tx: Tx, automation: Automation, reason: str, body: str, whole_instance: bool) -> None:
    """Each channel hears of a hold once a day, however many runs and automations it stops."""
    if Occasion.FAILURE not in automation.notify_on and Occasion.SKIPPED not in automation.notify_on:
        return
    subject = reason if whole_instance else f"{reason}:{automation.name}"
    title = f"{'Runs' if whole_instance else f'Runs of {automation.name}'} are waiting: {HOLDS[reason]}"
    told = notices.told(tx, subject, tx.now - DAY)
    _queue(tx, automation, Message(Tone.WARNING, title, body, "/"), None, subject, but=told)


def _queue(
    tx: Tx,
    automation: Automation,
    message: Message,
    run: Run | None,
    subject: str | None = None,
    but: Iterable[str] = (),
) -> None:
    for channel in sorted(set(automation.notify).difference(but)):
        notices.add(
            tx,
            channel=channel,
            automation=automation.name,
            run=run.id if run else None,
            subject=subject,
            tone=message.tone,
            title=message.title,
            body=cut(message.body, MAX_BODY),
            path=message.path,
        )


def _paragraphs(*texts: str | None) -> str:
    return "\n\n".join(text.strip("\n") for text in texts if text and text.strip())

"""A run's issue and notices follow the run. Each function is part of the run's own transaction."""

import hashlib
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from scheduler.config import registry
from scheduler.config.automation import Automation
from scheduler.config.values import Effect, Mode, is_built_in
from scheduler.workspace import board, notices, threads
from scheduler.zones import machine_zone, zone
from storage import access, automations, issues, runs, steps
from storage.database import Tx
from storage.issues import Author, Issue, Status, Voice
from storage.runs import Outcome, Run, Trigger
from storage.steps import Decision

SCREENED_OUT = ("filtered", "empty", "unchanged")
MISHAPS = (runs.Status.FAILED, runs.Status.SKIPPED)
MAX_FAILED_READS = 5


def queued(tx: Tx, run: Run, automation: Automation) -> Run:
    if run.issue:
        moved(tx, run)
    elif _lacks_issue(run, automation) and not _may_be_screened_out(tx, run, automation):
        return _open(tx, run, automation, Status.TODO)
    return run


def started(tx: Tx, run: Run, automation: Automation) -> None:
    moved(tx, run)
    if run.issue and not run.begun and issues.is_follow_up(tx, run.id):
        # More may have been said while it waited, such as the answer to an earlier follow-up.
        runs.set_text(tx, run.id, "input", threads.for_follow_up(tx, run.issue))


def moved(tx: Tx, run: Run) -> None:
    """An unfinished run has a new status."""
    if run.issue:
        issue = issues.require(tx, run.issue)
        if (status := _working_status(tx, issue)) and status != issue.status:
            issues.move(tx, issue, status)


def passed(tx: Tx, run: Run, automation: Automation) -> Run:
    """The run was not screened out."""
    if not _lacks_issue(run, automation):
        return run
    stored = runs.get(tx, run.id)
    return stored if stored and stored.issue else _open(tx, run, automation, Status.IN_PROGRESS)


def awaiting(tx: Tx, run: Run, automation: Automation) -> None:
    if automation.notify:
        notices.approval(tx, run, automation)


def finished(tx: Tx, run: Run, automation: Automation, output: str | None) -> Run:
    if run.dry_run:
        return run
    if _lacks_issue(run, automation) and run.reason not in SCREENED_OUT and run.status != runs.Status.CANCELLED:
        run = _open(tx, run, automation, Status.IN_PROGRESS)
    issue = _conclude(tx, issues.require(tx, run.issue), run, output) if run.issue else None
    if automation.notify:
        notices.ending(tx, run, automation, issue, output)
    return run


def tripped(tx: Tx, run: Run, automation: Automation) -> None:
    """The breaker has paused the automation, which a person must hear of in either mode."""
    title = f"{automation.name} is paused after {automation.pause_after} failed runs in a row"
    text = (
        f"The last was {run.label} ({run.reason}): {run.message}\n\n"
        f"Mend the cause, try `watchbill run {automation.name}`, then `watchbill resume {automation.name}`."
    )
    issue = board.create(tx, run, automation, title, Status.BLOCKED)
    issues.add_comment(tx, issue.number, Author("Watchbill", Voice.WATCHBILL, automation.name, run.id), text)
    notices.paused(tx, run, automation, issue, text)


def held(
    tx: Tx,
    automation: Automation,
    reason: Literal["daily_budget", "runtime_offline"],
    message: str,
    whole_instance: bool,
) -> None:
    if automation.notify:
        notices.hold(tx, automation, reason, message, whole_instance)


def uninvited_reviewers(tx: Tx, defined: Iterable[Automation]) -> list[str]:
    """Warnings. Such an issue still waits in review, where only an admin can move it."""
    named = {each.reviewer: each.name for each in defined if each.reviewer}
    grants = {reviewer: access.named(tx, reviewer) for reviewer in named}
    return [
        f"{named[reviewer]} has the reviewer '{reviewer}', who is not an invited person. Use `watchbill invite`."
        for reviewer, grant in grants.items()
        if grant is None or grant.kind != access.Kind.PERSON
    ]


def _lacks_issue(run: Run, automation: Automation) -> bool:
    return automation.mode is Mode.CREATE_ISSUE and not run.dry_run and run.issue is None


def _may_be_screened_out(tx: Tx, run: Run, automation: Automation) -> bool:
    if automation.scan or (automation.command is not None and automation.agents):
        return True
    if run.trigger == Trigger.AFTER:
        sources = filter(None, (automations.get(tx, name) for name in automation.after))
        return any(registry.definition(tx, source.definition).scan for source in sources)
    return run.trigger == Trigger.WEBHOOK and bool(automation.webhook and automation.webhook.filter)


def _open(tx: Tx, run: Run, automation: Automation, status: Status) -> Run:
    place = zone(automation.schedule.timezone) if automation.schedule else machine_zone()
    date = datetime.fromtimestamp(run.occurrence or run.created_at, place).date().isoformat()
    title = automation.title.replace("{{date}}", date) if automation.title else f"{automation.name} {date}"
    return runs.update(tx, run, issue=board.create(tx, run, automation, title, status).number)


def _working_status(tx: Tx, issue: Issue) -> Status | None:
    working = {run.status for run in board.at_work(tx, issue) if not run.cancelled_by}
    if not working:
        return None
    return Status.TODO if working == {runs.Status.QUEUED} else Status.IN_PROGRESS


def _conclude(tx: Tx, issue: Issue, run: Run, output: str | None) -> Issue:
    has_output = bool(output and output.strip())
    name, voice = (run.automation, Voice.AGENT) if has_output else ("Watchbill", Voice.WATCHBILL)
    issues.add_comment(tx, issue.number, Author(name, voice, run.automation, run.id), _report(tx, run, output))

    if status := _working_status(tx, issue):
        return issues.move(tx, issue, status)
    if issue.status == Status.CANCELLED:
        return issue
    follows_up = issues.is_follow_up(tx, run.id)
    if run.status in MISHAPS:
        return issues.move(tx, issue, Status.BLOCKED) if follows_up else _block(tx, issue, run)
    # Neither an empty result nor a cancelled follow-up may close what a reviewer, or an agent's key, holds open.
    guarded = issue.reviewer or issue.key
    if run.status == runs.Status.CANCELLED:
        return issues.move(tx, issue, Status.IN_REVIEW if guarded and follows_up else Status.CANCELLED)
    empty = run.outcome == Outcome.NOTHING_FOUND and not guarded
    return issues.move(tx, issue, Status.DONE if empty else Status.IN_REVIEW)


def _block(tx: Tx, issue: Issue, run: Run) -> Issue:
    failure = _fingerprint(run)
    original = issues.blocked_by(tx, failure)
    if original is None:
        return issues.move(tx, issue, Status.BLOCKED, failure=failure)
    issues.update(tx, original.number, repeats=original.repeats + 1)
    note = f"Closed as a duplicate of issue #{original.number}, which the same failure still blocks."
    issues.add_comment(tx, issue.number, Author("Watchbill", Voice.WATCHBILL, run.automation, run.id), note)
    return issues.move(tx, issue, Status.CANCELLED, duplicate_of=original.number)


def _fingerprint(run: Run) -> str:
    """Times and ids differ between two messages of one failure; an exit status or an HTTP status does not."""
    message = "" if run.reason == "missed" else run.message or ""
    steady = (word for word in message.split() if len(word.strip(".,:;()")) < 4 or not any(map(str.isdigit, word)))
    return hashlib.sha256(" ".join([run.automation, run.reason or "", *steady]).encode()).hexdigest()


def _report(tx: Tx, run: Run, output: str | None) -> str:
    """The cause if there is one, the output, and the sources as the record has them."""
    cause = f"{run.label} {run.status} ({run.reason}): {run.message}" if run.status in MISHAPS else run.message
    rest = f"\n\n(Cut here. `watchbill show {run.label}` has all of it.)"
    parts = [part for part in (cause, board.cut(output or "", board.MAX_COMMENT, rest).strip("\n")) if part]
    if not "".join(parts).strip():
        parts = ["Nothing was found." if run.outcome == Outcome.NOTHING_FOUND else "The run left no output."]
    if sources := steps.sources(tx, run.id):
        parts.append("Sources: " + ", ".join(f"`{tool}` ({count})" for tool, count in sources.items()))
    return "\n\n".join([*parts, *_failed_reads(tx, run)[:MAX_FAILED_READS]])


def _failed_reads(tx: Tx, run: Run) -> list[str]:
    """More callers see an issue than see its run's tool results, so only an error of our own is ever quoted."""
    record = steps.outline(tx, run.id, 300) if run.steps else []
    unread = (step for step in record if step.effect == Effect.READ and step.decision == Decision.FAILED)
    quoted = run.outcome == Outcome.SOURCE_UNREACHABLE
    lines = (
        f"A read by `{step.tool}` failed" + (f": {step.text}" if quoted and is_built_in(step.tool) else ".")
        for step in unread
    )
    return list(dict.fromkeys(lines))

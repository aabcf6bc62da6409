"""A run's command: through the gate like any call, then alone or as the agent's input."""

import asyncio
import difflib
import signal
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import JsonValue

from scheduler.agent import calls
from scheduler.agent.calls import COMMAND
from scheduler.agent.endings import Ended, failed, skipped, succeeded
from scheduler.agent.instructions import Data
from scheduler.agent.journal import Job, Journal
from scheduler.agent.readiness import Means
from scheduler.errors import NotReady
from scheduler.tools.commands import run_command
from scheduler.tools.tool import MAX_RESULT_BYTES, Result
from storage import marks
from storage.database import Tx
from storage.runs import Outcome
from storage.steps import UNSETTLED, Decision, Step

PRINTED = "\n\nIts standard output:\n"
EXCERPT = 2_000
MAX_DIFFED_LINES = 2_000  # the search for the shortest difference can be quadratic


@dataclass(frozen=True, slots=True)
class Reader:
    """For output that is too large to keep. The step holds what `digest` makes of it."""

    limit: int
    digest: Callable[[str], Awaitable[Result]]


def comes_first(job: Job) -> bool:
    """Whether the run is new, and nothing has to be checked, fetched or asked before its command."""
    automation = job.automation
    waits = automation.needs_model or automation.after or automation.approve or automation.live_approval
    return job.run.attempt == 1 and automation.command is not None and not waits


def intend(tx: Tx, journal: Journal) -> Step:
    request = _request(journal, None)
    return calls.intend(tx, journal.run, journal, request, calls.draft(journal, request))


async def output(journal: Journal, means: Means, reader: Reader | None = None, stdin: str | None = None) -> str:
    """What the command printed. Raises Ended unless it ran and succeeded."""
    unready: list[NotReady] = []

    async def way() -> Result:
        try:
            return await _run(journal, means, reader, stdin)
        except NotReady as error:
            unready.append(error)
            raise

    step = next((each for each in journal.steps if each.tool == COMMAND and each.agent is None), None)
    if step and journal.run.attempt == 1:  # it passed the gate as the run was admitted
        step = await calls.complete(journal, _request(journal, way), step)
    elif step is None or step.decision in UNSETTLED:
        step = await calls.make(journal, _request(journal, way), step)
    if unready:
        raise unready[0]
    _require_success(step)
    return step.text


def _request(journal: Journal, way: Callable[[], Awaitable[Result]] | None) -> calls.Request:
    automation = journal.job.automation
    shown: JsonValue = [*automation.command] if isinstance(automation.command, tuple) else automation.command
    return calls.Request(None, COMMAND, automation.command_effect, {COMMAND: journal.scrub.value(shown)}, way)


async def _run(journal: Journal, means: Means, reader: Reader | None, stdin: str | None) -> Result:
    job, automation = journal.job, journal.job.automation
    limit = reader.limit if reader else MAX_RESULT_BYTES
    assert automation.command is not None
    env = {name: means.environment.expand(value) for name, value in automation.env.items()}
    last = datetime.fromtimestamp(job.last_success, UTC).strftime("%Y-%m-%dT%H:%M:%SZ") if job.last_success else ""
    finished = await run_command(
        means.processes,
        automation.command,
        cwd=automation.cwd,
        env=env | {"WATCHBILL_RUN_ID": job.run.label, "WATCHBILL_LAST_SUCCESS": last},
        stdin=job.input or job.context or stdin or automation.default_context or "",
        limit=limit,
    )
    if finished.overflowed:
        return Result(f"The command printed more than {limit // 10**6} MB, which is the limit.", failed=True)
    if finished.status == 0:
        return await reader.digest(finished.stdout) if reader else Result(finished.stdout)
    how = (
        f"exited with status {finished.status}" if finished.status > 0 else f"was ended by {_signal(-finished.status)}"
    )
    # Secrets are removed before the cut, which could leave a part of one.
    kept = journal.scrub(finished.stdout[: 10 * EXCERPT])[:EXCERPT] if reader else finished.stdout
    printed = f"{PRINTED}{kept}" if kept.strip() else ""
    return Result(f"The command {how}. {finished.stderr.strip()}".strip() + printed, failed=True)


def _signal(number: int) -> str:
    return f"signal {number} ({signal.strsignal(number)})"


def _require_success(step: Step) -> None:
    match step.decision:
        case Decision.PROPOSED:
            cure = 'If the command only reads, set command_effect = "read".'
            raise Ended(skipped("proposed", f"{step.text} {cure}"))
        case Decision.DENIED:
            raise Ended(skipped("denied", f"{step.decided_by} denied the command."))
        case Decision.BLOCKED:
            raise Ended(failed("blocked", step.text))
        case Decision.UNKNOWN:
            message = (
                "Watchbill stopped while the command ran. It may have done part of its work, and was not repeated."
            )
            raise Ended(failed("interrupted", message))
        case Decision.FAILED:
            message, _, printed = step.text.partition(PRINTED)
            raise Ended(failed("command_failed", message, printed or None))


async def news(journal: Journal, printed: str) -> list[Data]:
    """What the command has to tell the agent. Raises Ended if that is nothing."""
    run = journal.run
    if not printed.strip():
        raise Ended(succeeded(Outcome.NOTHING_FOUND, "", "empty", "The command printed nothing."))
    data = [Data("command output", printed)]
    if journal.job.automation.only_if_changed:
        observing = journal.job.observing or bool(run.observing)  # its batch may have made it so since it was loaded
        baseline = await journal.store.read(marks.baseline, run.automation, observing)
        if baseline == printed and not journal.used.steps:
            raise Ended(succeeded(Outcome.NOTHING_FOUND, None, "unchanged", "The command's output has not changed."))
        if baseline is not None and journal.job.automation.agents:
            data.append(Data("changes since the last run", await asyncio.to_thread(_difference, baseline, printed)))
    return data


def _difference(before: str, after: str) -> str:
    old, new = before.splitlines(), after.splitlines()
    if max(len(old), len(new)) <= MAX_DIFFED_LINES:
        return "\n".join(difflib.unified_diff(old, new, "before", "now", lineterm=""))
    had, has = set(old), set(new)
    return "\n".join(
        [*(f"-{line}" for line in old if line not in has), *(f"+{line}" for line in new if line not in had)]
    )

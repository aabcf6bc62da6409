"""How a stretch of work ends."""

from dataclasses import dataclass

from storage.runs import Outcome, Status

FAILURES = (Outcome.SOURCE_UNREACHABLE, Outcome.FAILED)


@dataclass(frozen=True, slots=True)
class Ending:
    status: Status
    outcome: Outcome | None = None
    reason: str | None = None  # a code
    message: str | None = None  # the cause and the cure
    output: str | None = None
    baseline: str | None = None  # what `only_if_changed` compares the next run with, if this one counts


def succeeded(
    outcome: Outcome, output: str | None = None, reason: str | None = None, message: str | None = None
) -> Ending:
    return Ending(Status.SUCCEEDED, outcome, reason, message, output)


def failed(reason: str, message: str, output: str | None = None) -> Ending:
    return Ending(Status.FAILED, Outcome.FAILED, reason, message, output)


def skipped(reason: str, message: str) -> Ending:
    return Ending(Status.SKIPPED, None, reason, message)


class Ended(Exception):
    """The run ends here."""

    def __init__(self, ending: Ending) -> None:
        super().__init__(ending.message)
        self.ending = ending


class NeedsApproval(Exception):
    """The latest step waits for a person."""


class Postponed(Exception):
    """The run goes back to the queue, and will continue at its step."""

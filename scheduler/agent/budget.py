"""What a run may spend, and what an automation and the instance may spend in a day."""

from dataclasses import dataclass

from scheduler.agent.endings import Ending, failed
from scheduler.config.automation import Automation, Budget
from scheduler.config.settings import Settings
from scheduler.config.values import format_duration
from storage import spend
from storage.database import Tx
from storage.steps import Step


@dataclass(frozen=True, slots=True)
class Used:
    steps: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    known_usd: float = 0.0
    priced: bool = True

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def usd(self) -> float | None:
        return self.known_usd if self.priced else None

    def plus(self, turn: Step) -> "Used":
        return Used(
            self.steps + 1,
            self.input_tokens + turn.input_tokens,
            self.output_tokens + turn.output_tokens,
            self.known_usd + (turn.usd or 0.0),
            self.priced and turn.usd is not None,
        )


def exhausted(budget: Budget, used: Used, whose: str) -> Ending | None:
    if used.steps >= budget.steps:
        return _over("steps", f"{budget.steps:,} steps", whose)
    if used.tokens >= budget.tokens:
        return _over("tokens", f"{budget.tokens:,} tokens", whose)
    if used.known_usd and used.known_usd >= budget.usd:
        return _over("usd", f"${budget.usd:g}", whose)
    return None


def out_of_time(budget: Budget, whose: str) -> Ending:
    return _over("time", format_duration(budget.time), whose)


def _over(key: str, amount: str, whose: str) -> Ending:
    return failed(f"budget_{key}", f"{whose} used its budget of {amount}. Raise budget.{key}, or narrow the task.")


@dataclass(frozen=True, slots=True)
class Hold:
    """A daily budget that is used up."""

    automation: str | None  # None for the instance's
    message: str


def daily_hold(tx: Tx, settings: Settings, automation: Automation) -> Hold | None:
    for name, budget in ((None, settings.server.daily_budget), (automation.name, automation.daily_budget)):
        if budget is None:
            continue
        spent = spend.lately(tx, name or spend.INSTANCE)
        if budget.usd is not None and spent.usd and spent.usd >= budget.usd:
            amount = f"${budget.usd:g}"
        elif budget.tokens is not None and spent.tokens >= budget.tokens:
            amount = f"{budget.tokens:,} tokens"
        else:
            continue
        key = f"automations.{name}.daily_budget" if name else "server.daily_budget"
        return Hold(name, f"The daily budget of {amount} is used up. Runs wait until it frees, or you raise {key}.")
    return None

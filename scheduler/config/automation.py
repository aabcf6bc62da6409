"""An automation as it is stored and run: complete in itself, with defaults merged in and files read."""

from typing import Literal

from pydantic import Field

from scheduler.config.fields import Amount, ByName, Count, Many, Name, Scalar, Stored, Table, Trimmed
from scheduler.config.values import Effect, Mode, Occasion
from scheduler.config.webhook import Webhook

DEFAULT_OCCASIONS = (Occasion.RESULT, Occasion.FAILURE, Occasion.SKIPPED, Occasion.APPROVAL)
DEFAULT_PATIENCE = 3600.0


class Budget(Table):
    steps: int = 25
    tokens: int = 500_000
    usd: float = 2.0
    time: float = 900.0


class DailyBudget(Table):
    usd: Amount | None = None
    tokens: Count | None = None


class Contract(Table):
    inputs: str = ""
    output: str = ""
    boundary: str = ""
    stop_condition: str = ""
    review: str = ""


class Skill(Table):
    name: str
    description: str
    instructions: str


class Agent(Table):
    name: str
    prompt: str
    tools: tuple[str, ...] = ()
    skills: tuple[Skill, ...] = ()
    model: str | None = None
    budget: Budget = Field(default_factory=Budget)
    observe_only: bool = False
    enabled: bool = True


class Schedule(Table):
    cron: str | None = None
    at: float | None = None
    timezone: str
    catch_up: bool = True


class Scan(Table):
    items: str = "@"
    key: str
    compare: tuple[str, ...] = ()
    detectors: dict[str, str] = Field(default_factory=dict)


class PlainKeys(Table):
    """The keys that are stored just as the file has them."""

    description: str = ""
    contract: Contract = Field(default_factory=Contract)
    env: ByName[Scalar] = Field(default_factory=dict, repr=False)
    only_if_changed: bool = False
    tools: Many[Trimmed] = ()
    requires: Many[Trimmed] = ()
    project: Trimmed = "default"
    default_context: str | None = None
    expose: bool = False
    title: Trimmed | None = None
    reviewer: Trimmed | None = None
    paused: bool = False
    draft: bool = False
    observe_only: bool = False
    allow_destructive: bool = False
    approve: Many[Trimmed] = ()
    live_approval: bool = False
    overlap: bool = False
    daily_budget: DailyBudget | None = None
    pause_after: Count = 10
    runtime: Name = "default"
    after: Many[Trimmed] = ()
    batch: Count = 100


class Automation(PlainKeys, Stored):
    name: str
    prompt: str | None = None
    crew: tuple[Agent, ...] = ()
    skills: tuple[Skill, ...] = ()
    model: str | None = None
    command: str | tuple[str, ...] | None = None
    command_effect: Effect = Effect.WRITE
    cwd: str
    mode: Mode = Mode.CREATE_ISSUE
    budget: Budget = Field(default_factory=Budget)
    patience: float | None = DEFAULT_PATIENCE  # None is for ever
    approval_timeout: float | None = None  # None leaves it to the kind of run
    notify: tuple[str, ...] = ()
    notify_on: tuple[Occasion, ...] = DEFAULT_OCCASIONS
    schedule: Schedule | None = None
    webhook: Webhook | None = None
    scan: Scan | None = None
    dream: bool = False

    @property
    def trigger(self) -> Literal["on_demand", "schedule", "webhook", "after"]:
        if self.schedule:
            return "schedule"
        if self.webhook:
            return "webhook"
        return "after" if self.after else "on_demand"

    @property
    def agents(self) -> tuple[Agent, ...]:
        """Who works in a run, in order. A plain prompt is a crew of one."""
        if self.crew or self.prompt is None:
            return tuple(member for member in self.crew if member.enabled)
        alone = Agent(
            name=self.name,
            prompt=self.prompt,
            tools=self.tools,
            skills=self.skills,
            model=self.model,
            budget=self.budget,
        )
        return (alone,)

    @property
    def needs_model(self) -> bool:
        return bool(self.prompt or self.crew or (self.webhook and self.webhook.filter))

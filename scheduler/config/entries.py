"""The tables of the file as people write them, where that differs from what is stored."""

import re
from datetime import date, datetime, time
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from scheduler.conditions import Condition, JsonPath
from scheduler.config.automation import DEFAULT_OCCASIONS, PlainKeys
from scheduler.config.fields import (
    Amount,
    Count,
    Duration,
    DurationOrForever,
    Json,
    Many,
    Name,
    Scalar,
    Table,
    Text,
    Trimmed,
    obeys,
)
from scheduler.config.settings import ServerKeys
from scheduler.config.values import Effect, Mode, Occasion, fixed_word, nearest
from scheduler.config.webhook import CustomSignature, Payload, Sender
from scheduler.cron import Cron, quick_cron
from scheduler.zones import zone


def _as_moment(value: object) -> datetime:
    # A date, a time or both, as TOML's own type or as text. The hour may have one digit.
    text = re.sub(r"(?<=[ T])(?=\d:)", "0", " ".join(str(value).upper().split()))
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f'{str(value)!r} is not a date and time. Write it like "2027-03-23T09:00".') from None
    if not date(1970, 1, 2) <= moment.date() < date(9999, 1, 1):
        raise ValueError(f"The year {moment.year} is out of range. Correct it.")
    return moment


def _as_time_of_day(value: object) -> object:
    return str(value) if isinstance(value, time | int) else value


def _as_command(value: object) -> object:
    parts = value if isinstance(value, list) else [value]
    if not (parts and isinstance(parts[0], str) and parts[0].strip()):
        raise ValueError('It must be a line for the shell, or a list such as ["git", "log", "-5"].')
    if any(not isinstance(part, str | int) or "\0" in str(part) for part in parts):
        raise ValueError("Each part of a command must be text in quotes, with no NUL character.")
    return tuple(part if isinstance(part, str) else str(part).lower() for part in parts) if parts is value else value


def _as_signature(value: object) -> Sender | CustomSignature:
    if isinstance(value, dict):
        return CustomSignature.model_validate(value)
    word = fixed_word(str(value))
    if word not in tuple(Sender):
        raise ValueError(
            f"{value!r} is not a known sender.{nearest(word, Sender)} Use one of {', '.join(Sender)}, "
            'or describe the HMAC, as in { header = "X-Signature", prefix = "sha256=" }.'
        )
    return Sender(word)


def _check_title(title: str) -> None:
    for placeholder in re.findall(r"\{\{.*?\}\}|\{\{", title, re.DOTALL):
        if placeholder != "{{date}}":
            raise ValueError(f"{placeholder} is not a placeholder. The only one is {{{{date}}}}.")


def _as_title(title: str) -> str:
    return re.sub(r"(?i)\{\{\s*date\s*\}\}", "{{date}}", title)


def _check_days(days: tuple[str, ...]) -> None:
    if not days:
        raise ValueError("No day is chosen. Name some, or remove the key for every day.")
    quick_cron(days, "0:00")


PathText = Annotated[Trimmed, obeys(JsonPath.parse)]
TimeOfDay = Annotated[str, BeforeValidator(_as_time_of_day), obeys(lambda text: quick_cron((), text))]


class BudgetEntry(Table):
    steps: Count | None = None
    tokens: Count | None = None
    usd: Amount | None = None
    time: Duration | None = None


class ScheduleEntry(Table):
    cron: Annotated[Trimmed, obeys(lambda cron: Cron.parse(cron, "UTC"))] | None = None
    days: Annotated[Many[Scalar], obeys(_check_days)] = ()
    time: TimeOfDay | None = None
    hours: Many[Annotated[int, Field(ge=0, le=23)]] = ()
    at: Annotated[datetime, BeforeValidator(_as_moment), WithJsonSchema({"type": "string"})] | None = None
    timezone: Annotated[str, AfterValidator(lambda name: zone(name).key)]
    catch_up: bool = True


class QuestionEntry(Table):
    question: Trimmed
    choices: Many[Scalar] = ("yes", "no")
    pass_if: Many[Scalar] = ("yes",)


class WebhookEntry(Table):
    signature: Annotated[Sender | CustomSignature, BeforeValidator(_as_signature)] | None = None
    secret: Text | None = None
    events: Many[Trimmed] = ()
    when: Annotated[Trimmed, obeys(lambda when: Condition.parse(when, ("body", "headers", "event")))] | None = None
    dedupe: PathText | None = None
    payload: Payload | None = None
    fields: Many[PathText] = ()
    json_schema: Json = Field(default=None, alias="schema")
    schema_file: Trimmed | None = None
    example: Json = None
    example_file: Trimmed | None = None
    filter: Many[QuestionEntry] = ()


class ScanEntry(Table):
    items: PathText = "@"
    key: PathText
    compare: Many[PathText] = ()
    detectors: dict[Name, Annotated[Trimmed, obeys(lambda source: Condition.parse(source, ("item",)))]] = {}  # noqa: RUF012


class Prompted(Table):
    """What an automation and a member of its crew can both be given."""

    prompt: Text | None = None
    prompt_file: Trimmed | None = None
    skills: Many[Trimmed] = ()
    model: Trimmed | None = None
    budget: BudgetEntry | None = None


class MemberEntry(Prompted):
    name: Name
    tools: Many[Trimmed] = ()
    enabled: bool = True
    observe_only: bool = False


class Inheritable(Table):
    """What an automation takes from [defaults] if it does not say."""

    model: Trimmed | None = None
    mode: Mode | None = None
    budget: BudgetEntry | None = None
    patience: DurationOrForever = None
    notify: Many[Trimmed] = ()
    notify_on: Many[Occasion] = DEFAULT_OCCASIONS


class AutomationEntry(PlainKeys, Prompted, Inheritable):
    title: Annotated[Trimmed, AfterValidator(_as_title), obeys(_check_title)] | None = None
    command: Annotated[str | tuple[Scalar, ...], BeforeValidator(_as_command)] | None = None
    command_effect: Effect | None = None
    cwd: Trimmed = "."
    approval_timeout: Duration | None = None
    schedule: ScheduleEntry | None = None
    webhook: WebhookEntry | None = None
    scan: ScanEntry | None = None
    crew: Many[MemberEntry] = ()


class ServerEntry(ServerKeys):
    data_dir: Trimmed | None = None
    keep_runs: DurationOrForever = None


class DreamEntry(ScheduleEntry):
    model: Trimmed | None = None


class ProjectEntry(Table):
    description: str = ""
    knowledge: Many[Trimmed] = ()
    dream: DreamEntry | None = None

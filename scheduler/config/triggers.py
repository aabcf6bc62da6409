"""Turns a schedule or a webhook, as written, into its stored form."""

import json
from collections.abc import Collection

from pydantic import JsonValue
from pydantic_core import from_json

from scheduler.config.automation import Schedule
from scheduler.config.entries import QuestionEntry, ScheduleEntry, WebhookEntry
from scheduler.config.files import Files
from scheduler.config.payload_schema import PayloadSchema
from scheduler.config.problems import Report
from scheduler.config.values import nearest
from scheduler.config.webhook import Payload, Question, Webhook
from scheduler.cron import Cron, quick_cron
from scheduler.zones import instant, zone

_FORMS = {"cron": "cron", "at": "at", "days": "time", "time": "time", "hours": "time"}


def build_schedule(entry: ScheduleEntry, given: Collection[str], report: Report) -> Schedule:
    """`given` is the keys in the file, including any that `entry` lacks because they were invalid."""
    forms = {form for key, form in _FORMS.items() if key in given}
    if len(forms) != 1:
        report.add("", "A schedule needs exactly one of: cron; time, with days and hours if you like; or at.")
    elif forms == {"time"} and "time" not in given:
        report.add("time", 'With days or hours, a schedule needs a time. Add one, such as time = "09:00".')
    cron = quick_cron(entry.days, entry.time, entry.hours) if entry.time else entry.cron
    if cron:
        with report.at("cron"):
            cron = Cron.parse(cron, entry.timezone).expression
    at = None
    if entry.at:
        at = entry.at.timestamp() if entry.at.tzinfo else instant(entry.at, zone(entry.timezone))
    return Schedule(cron=cron, at=at, timezone=entry.timezone, catch_up=entry.catch_up)


def build_webhook(entry: WebhookEntry, given: Collection[str], files: Files, report: Report) -> Webhook:
    if entry.filter and entry.payload is Payload.NONE:
        report.add("filter", 'With payload = "none" the filter has nothing to judge. List the `fields` that it needs.')
    if "secret" in given and "signature" not in given:
        report.add(
            "signature", 'A secret is only checked with a signature. Name the sender, as in signature = "github".'
        )
    if "signature" in given and "secret" not in given:
        report.add("secret", 'A signature needs its secret. Add secret = "${NAME}", and put the value in .env.')
    if entry.payload is Payload.FIELDS and not entry.fields:
        report.add("fields", 'With payload = "fields", list the paths to keep, as in fields = ["issue.title"].')
    elif entry.fields and entry.payload not in (None, Payload.FIELDS):
        report.add(
            "payload", f'Giving fields selects payload = "fields", not "{entry.payload}". Remove one of the two.'
        )

    written = _json("schema", entry.json_schema, entry.schema_file, files, report)
    schema = None
    if written is not None:
        with report.at("schema_file" if entry.schema_file else "schema"):
            PayloadSchema.parse(json.dumps(written))
            schema = written
    webhook = Webhook(
        signature=entry.signature,
        secret=entry.secret,
        events=entry.events,
        when=entry.when,
        dedupe=entry.dedupe,
        payload=Payload.FIELDS if entry.fields else entry.payload or Payload.FULL,
        fields=entry.fields,
        schema=schema,
        example=_json("example", entry.example, entry.example_file, files, report),
        filter=tuple(_question(each, report.within(f"filter[{index}]")) for index, each in enumerate(entry.filter)),
    )
    for key, mistake in webhook.example_mistakes():
        report.add(key, f"The example does not fit. {mistake} Correct the example or `{key}`.")
    return webhook


def _json(key: str, inline: JsonValue, file: str | None, files: Files, report: Report) -> JsonValue:
    """A value given as a table, as JSON pasted into a string, or in a file."""
    if file is not None and inline is not None:
        report.add(f"{key}_file", f"Give {key} or {key}_file, not both.")
    with report.at(f"{key}_file" if file else key):
        text = files.text(file) if file else inline
        try:
            return from_json(text, allow_inf_nan=False) if isinstance(text, str) else text
        except ValueError as error:
            raise ValueError(f"{file or 'The text'} is not JSON: {error}. Correct it there.") from None
    return None


def _question(entry: QuestionEntry, report: Report) -> Question:
    choices = {choice.strip().casefold(): choice.strip() for choice in entry.choices}
    if len(choices) < 2 or "" in choices:
        report.add("choices", "A question needs at least two different choices, none of them blank.")
    if not entry.pass_if:
        report.add("pass_if", "No answer would pass. Name at least one of the choices.")
    passing = tuple(choices.get(answer.strip().casefold(), answer) for answer in entry.pass_if)
    for answer in passing:
        if answer not in choices.values():
            cure = nearest(answer, choices.values()) or f" Set pass_if to some of: {', '.join(choices.values())}."
            report.add("pass_if", f"'{answer}' is not among the choices.{cure}")
    return Question(question=entry.question, choices=tuple(choices.values()), pass_if=passing)

"""Turns an automation, as written, into one that is complete in itself."""

import os
from collections.abc import Collection, Mapping
from typing import Any

from scheduler.config.automation import DEFAULT_PATIENCE, Agent, Automation, Budget, PlainKeys, Scan, Skill
from scheduler.config.entries import AutomationEntry, BudgetEntry, MemberEntry, Prompted
from scheduler.config.files import Files
from scheduler.config.problems import Report
from scheduler.config.settings import Defaults
from scheduler.config.skills import read_skill
from scheduler.config.triggers import build_schedule, build_webhook
from scheduler.config.values import Effect, Mode

_PLAIN_KEYS = frozenset(PlainKeys.model_fields)
_COMMAND_KEYS = ("cwd", "env", "command_effect", "only_if_changed", "scan")


def build_automation(
    name: str, entry: AutomationEntry, table: Mapping[str, Any], defaults: Defaults, files: Files, report: Report
) -> Automation:
    """`table` is the entry as the file has it, so that a key that is invalid is not also reported as missing."""
    _check_shape(entry, table, report)
    given = entry.model_fields_set
    prompt = _prompt(entry, files, report)
    skills = _skills(entry, files, report)
    model = entry.model or defaults.model
    budget = merge_budget(defaults.budget, entry.budget)
    shared = Agent(name=name, prompt=prompt or "", tools=entry.tools, skills=skills, model=model, budget=budget)
    crew = tuple(_member(each, shared, files, report.within(f"crew[{index}]")) for index, each in enumerate(entry.crew))
    schedule = entry.schedule and build_schedule(entry.schedule, table["schedule"], report.within("schedule"))
    webhook = entry.webhook and build_webhook(entry.webhook, table["webhook"], files, report.within("webhook"))
    return Automation(
        **{key: getattr(entry, key) for key in given & _PLAIN_KEYS},
        name=name,
        prompt=prompt,
        crew=crew,
        skills=skills,
        model=model,
        command=entry.command,
        command_effect=entry.command_effect or (Effect.READ if entry.scan else Effect.WRITE),
        cwd=os.path.normpath(files.locate(entry.cwd) if "cwd" in given else files.folder),
        mode=entry.mode or defaults.mode or (Mode.CREATE_ISSUE if prompt or crew else Mode.RUN_ONLY),
        budget=budget,
        patience=_patience(entry, defaults),
        approval_timeout=entry.approval_timeout,
        notify=entry.notify if "notify" in given else defaults.notify,
        notify_on=entry.notify_on if "notify_on" in given else defaults.notify_on,
        schedule=schedule,
        webhook=webhook,
        scan=entry.scan and Scan(**dict(entry.scan)),
    )


def merge_budget(inherited: Budget, own: BudgetEntry | None) -> Budget:
    return inherited if own is None else inherited.model_copy(update=own.model_dump(exclude_none=True))


def _check_shape(entry: AutomationEntry, given: Collection[str], report: Report) -> None:
    if not any(key in given for key in ("prompt", "prompt_file", "crew", "command")):
        report.add("", "An automation needs a prompt, a crew or a command. Add one.")
    triggers = [key for key in ("schedule", "webhook", "after") if getattr(entry, key)]
    if len(triggers) > 1:
        report.add(triggers[-1], f"An automation has at most one trigger, but has {' and '.join(triggers)}. Keep one.")
    if "command" not in given:
        for key in _COMMAND_KEYS:
            if key in entry.model_fields_set and getattr(entry, key):
                report.add(key, "This key is about a command, and there is none. Add a command, or remove the key.")
    if entry.scan and entry.command_effect not in (None, Effect.READ):
        report.add("command_effect", "A scan is always a read. Remove this key.")
    names = [member.name for member in entry.crew]
    for name in sorted({name for name in names if names.count(name) > 1}):
        report.add("crew", f"Two members are named '{name}'. Give each its own name.")
    if "crew" in entry.model_fields_set and not any(member.enabled for member in entry.crew):
        report.add("crew", "No member is enabled. Enable one, or set paused = true to stop the automation.")


def _patience(entry: AutomationEntry, defaults: Defaults) -> float | None:
    if "patience" in entry.model_fields_set:
        return entry.patience
    if defaults.sets_patience:
        return defaults.patience
    return None if entry.webhook or entry.after else DEFAULT_PATIENCE


def _prompt(entry: Prompted, files: Files, report: Report) -> str | None:
    if entry.prompt_file is None:
        return entry.prompt
    if entry.prompt is not None:
        report.add("prompt_file", "Give prompt or prompt_file, not both.")
    with report.at("prompt_file"):
        if text := files.text(entry.prompt_file).strip():
            return text
        raise ValueError(f"{files.locate(entry.prompt_file)} is empty. Write the prompt there.")
    return None


def _skills(entry: Prompted, files: Files, report: Report) -> tuple[Skill, ...]:
    skills = []
    for written in entry.skills:
        with report.at("skills"):
            skills.append(read_skill(files, written))
    return tuple(skills)


def _member(entry: MemberEntry, shared: Agent, files: Files, report: Report) -> Agent:
    """A member has the automation's tools, skills and model unless it names its own, and reads its prompt first."""
    if entry.prompt is None and entry.prompt_file is None:
        report.add("prompt", "A member of a crew needs a prompt or a prompt_file. Add one.")
    own = merge_budget(shared.budget, entry.budget)
    return Agent(
        name=entry.name,
        prompt="\n\n".join(filter(None, (shared.prompt, _prompt(entry, files, report)))),
        tools=entry.tools if "tools" in entry.model_fields_set else shared.tools,
        skills=_skills(entry, files, report) if "skills" in entry.model_fields_set else shared.skills,
        model=entry.model or shared.model,
        budget=Budget(**{key: min(limit, getattr(own, key)) for key, limit in shared.budget}),
        observe_only=entry.observe_only,
        enabled=entry.enabled,
    )

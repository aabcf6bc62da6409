"""Trying for real what runs will need. It happens in the daemon, since that is whose keys and PATH count."""

import asyncio
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from scheduler.agent.conversation import Rejected
from scheduler.agent.readiness import muster
from scheduler.config.automation import Automation
from scheduler.config.values import matches
from scheduler.errors import NotReady, Unreachable
from scheduler.service.caller import Caller

if TYPE_CHECKING:
    from scheduler.service.core import Core


@dataclass(frozen=True, slots=True)
class Check:
    kind: str  # model, connector or automation
    name: str
    problem: str | None = None  # the cause and the cure
    tools: dict[str, str] = field(default_factory=dict)  # a connector's, each with its effect


def model_users(automations: Iterable[Automation]) -> dict[str, list[str]]:
    """Which automations need each model."""
    users: dict[str, list[str]] = {}
    for automation in automations:
        for reference in _models_of(automation):
            users.setdefault(reference, []).append(automation.name)
    return users


def _models_of(automation: Automation) -> set[str]:
    filtering = [automation.model] if automation.webhook and automation.webhook.filter else []
    return set(filter(None, (*filtering, *(agent.model for agent in automation.agents))))


async def examine(core: "Core", caller: Caller) -> list[Check]:
    """Ask each model for one word, start each connector, and hold each automation's needs against what is there."""
    caller.require_admin("examine the instance")
    await core.reload()
    settings, automations = core.settings, list(core.loaded.automations.values())
    references = dict.fromkeys(filter(None, (settings.defaults.model, *settings.models, *model_users(automations))))
    models, connectors = await asyncio.gather(
        asyncio.gather(*(_model(core, reference) for reference in references)),
        asyncio.gather(*(_connector(core, name) for name in settings.connectors)),
    )
    down = [check for check in (*models, *connectors) if check.problem]
    return [*models, *connectors, *[await _automation(core, each, down) for each in automations]]


async def _model(core: "Core", reference: str) -> Check:
    try:
        link = await core.means.models.connect(core.settings.model(reference), core.environment)
        await link.probe()
    except (NotReady, Unreachable, Rejected) as error:
        return Check("model", reference, core.scrub(str(error)))
    return Check("model", reference)


async def _connector(core: "Core", name: str) -> Check:
    connector = core.settings.connectors[name]
    try:
        tools = await core.means.connectors.tools(name, connector, core.environment)
    except (NotReady, Unreachable) as error:
        return Check("connector", name, core.scrub(str(error)))
    return Check("connector", name, tools={tool.name: tool.effect for tool in tools})


async def _automation(core: "Core", automation: Automation, down: list[Check]) -> Check:
    if lost := [f"the {check.kind} {check.name}" for check in down if _needs(automation, check)]:
        return Check("automation", automation.name, f"It needs {' and '.join(lost)}.")
    try:
        _find_command(core, automation)
        await muster(core.means, core.settings, automation)
    except (NotReady, Unreachable) as error:
        return Check("automation", automation.name, core.scrub(str(error)))
    return Check("automation", automation.name)


def _needs(automation: Automation, check: Check) -> bool:
    if check.kind == "model":
        return check.name in _models_of(automation)
    return matches((pattern.partition(".")[0] for agent in automation.agents for pattern in agent.tools), check.name)


def _find_command(core: "Core", automation: Automation) -> None:
    """A command is looked for, never run: it may change things."""
    env = {name: core.environment.expand(value) for name, value in automation.env.items()}
    if automation.command and not Path(automation.cwd).is_dir():
        raise NotReady(f"Its folder {automation.cwd} does not exist. Create it, or correct `cwd`.")
    if isinstance(automation.command, tuple):
        program = automation.command[0]
        if not shutil.which(Path(automation.cwd, program) if "/" in program else program, path=env.get("PATH")):
            raise NotReady(f"The daemon finds no program '{program}' to run. Install it, or give its full path.")

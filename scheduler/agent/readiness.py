"""Before a token is spent: is the model there, and every connector and granted tool?"""

from dataclasses import dataclass

from scheduler.agent.models import Link, Models
from scheduler.config.automation import Agent, Automation
from scheduler.config.environment import Environment
from scheduler.config.settings import Settings
from scheduler.config.values import Effect, matches, nearest
from scheduler.errors import NotReady, Offline, Unreachable
from scheduler.processes import Processes
from scheduler.tools.connectors import Connectors
from scheduler.tools.tool import Tool
from scheduler.tools.toolsets import TOOLSETS


@dataclass(frozen=True, slots=True)
class Means:
    """What this process can reach the outside with."""

    processes: Processes
    models: Models
    connectors: Connectors
    environment: Environment

    async def link(self, settings: Settings, model: str | None) -> Link:
        return await self.models.connect(settings.model(model), self.environment)


@dataclass(frozen=True, slots=True)
class Member:
    """An agent that is ready to work."""

    agent: Agent
    link: Link
    tools: tuple[Tool, ...]


async def muster(means: Means, settings: Settings, automation: Automation) -> list[Member]:
    """Raises NotReady for what is missing or misconfigured, and Offline for what cannot be reached just now."""
    crew = [
        Member(agent, await means.link(settings, agent.model), await _granted(means, settings, agent))
        for agent in automation.agents
    ]
    tools = [tool for member in crew for tool in member.tools]
    for pattern in automation.requires:
        if not any(matches((pattern,), tool.name) for tool in tools):
            raise NotReady(f"`requires` names {pattern}, which matches no granted tool.")
    for pattern in automation.approve:
        _check_approvable(pattern, tools, automation)
    return crew


async def _granted(means: Means, settings: Settings, agent: Agent) -> tuple[Tool, ...]:
    granted: dict[str, Tool] = {}
    for pattern in agent.tools:
        sources = [name for name in (*TOOLSETS, *settings.connectors) if matches((pattern.partition(".")[0],), name)]
        known = [tool for name in sources for tool in await tools_of(means, settings, name)]
        found = {tool.name: tool for tool in known if matches((pattern,), tool.name)}
        if not found:
            hint = nearest(pattern, [tool.name for tool in known])
            raise NotReady(f"No tool matches {pattern}.{hint} `watchbill doctor` lists each connector's tools.")
        granted |= found
    return tuple(granted.values())


async def tools_of(means: Means, settings: Settings, name: str) -> tuple[Tool, ...]:
    if name in TOOLSETS:
        return tuple(builtin.tool for builtin in TOOLSETS[name])
    try:
        return await means.connectors.tools(name, settings.connectors[name], means.environment)
    except Unreachable as error:
        raise Offline(str(error)) from error


def _check_approvable(pattern: str, tools: list[Tool], automation: Automation) -> None:
    effects = [tool.effect for tool in tools if matches((pattern,), tool.name)]
    if automation.command is not None and matches((pattern,), "command"):
        effects.append(automation.command_effect)
    if not effects:
        hint = nearest(pattern, [tool.name for tool in tools])
        raise NotReady(f"`approve` names {pattern}, which matches no granted tool.{hint}")
    if not automation.allow_destructive and all(effect is Effect.DESTRUCTIVE for effect in effects):
        raise NotReady(
            f"`approve` names {pattern}, which is destructive and so would be blocked before anyone is asked. "
            'Set allow_destructive = true, or give the tool the effect "write" in its connector\'s `effects`.'
        )

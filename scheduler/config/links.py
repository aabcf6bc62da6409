"""Checks that every name which one part of the file gives for another leads somewhere."""

from bisect import bisect
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from scheduler.config.automation import Automation
from scheduler.config.entries import AutomationEntry
from scheduler.config.problems import Report
from scheduler.config.settings import Settings
from scheduler.config.values import BUILT_IN_TOOLSETS, COMMAND, matches, nearest

_NEIGHBOURS = 25  # on each side in the alphabet: searching every name for each of many mistakes would take minutes


@dataclass(frozen=True)
class Links:
    settings: Settings
    lost: Collection[str]  # sections that have a mistake and no earlier value
    automations: Collection[str]

    def check_defaults(self, report: Report) -> None:
        self._model("model", self.settings.defaults.model, report)
        self._named("notify", "channel", self.settings.defaults.notify, self.settings.channels, report)

    def check_assistant(self, report: Report) -> None:
        self._patterns("may_grant", self.settings.assistant.may_grant, report)

    def check(self, automation: Automation, entry: AutomationEntry, report: Report) -> None:
        if "defaults" in self.lost:
            report.add("", _waiting_for("defaults"))
        self._model("model", entry.model, report)
        self._named("project", "project", [automation.project], self.settings.projects, report)
        self._named("notify", "channel", entry.notify, self.settings.channels, report)
        self._patterns("tools", entry.tools, report)
        self._patterns("approve", [pattern for pattern in entry.approve if pattern != COMMAND], report)
        for index, member in enumerate(entry.crew):
            self._model(f"crew[{index}].model", member.model, report)
            self._patterns(f"crew[{index}].tools", member.tools, report)
        for name in entry.after:
            if name not in self.automations:
                place = bisect(self._alphabetical, name.lower(), key=str.lower)
                close = self._alphabetical[max(place - _NEIGHBOURS, 0) : place + _NEIGHBOURS]
                report.add("after", f"There is no automation '{name}'.{nearest(name, close) or ' Correct the name.'}")
        if entry.requires:
            self._requires(automation, report)

    @cached_property
    def _alphabetical(self) -> list[str]:
        return sorted(self.automations, key=str.lower)

    def _requires(self, automation: Automation, report: Report) -> None:
        granted = [tool for agent in automation.agents for tool in agent.tools] if automation.crew else automation.tools
        for pattern in automation.requires:
            if mistake := self._pattern_mistake(pattern):
                report.add("requires", mistake)
            elif not any(_overlap(pattern, grant) for grant in granted):
                report.add("requires", f"'{pattern}' is required but not granted. Add it to tools.")

    def _model(self, key: str, reference: str | None, report: Report) -> None:
        if reference is None:
            return
        if f"models.{reference}" in self.lost:
            report.add(key, _waiting_for(f"models.{reference}"))
        else:
            with report.at(key):
                self.settings.model(reference)

    def _named(self, key: str, kind: str, names: Iterable[str], known: Collection[str], report: Report) -> None:
        for name in names:
            if name in known:
                continue
            if f"{kind}s.{name}" in self.lost:
                report.add(key, _waiting_for(f"{kind}s.{name}"))
            else:
                report.add(key, f"There is no {kind} '{name}'.{nearest(name, known) or f' Add it under [{kind}s].'}")

    def _patterns(self, key: str, patterns: Iterable[str], report: Report) -> None:
        for mistake in filter(None, map(self._pattern_mistake, patterns)):
            report.add(key, mistake)

    def _pattern_mistake(self, pattern: str) -> str | None:
        owners = (*self.settings.connectors, *BUILT_IN_TOOLSETS)
        owner, dot, tool = pattern.partition(".")
        if f"connectors.{owner}" in self.lost:
            return _waiting_for(f"connectors.{owner}")
        if not tool and "*" not in owner:
            meant = f"{owner}.*" if owner in owners or dot else owner.replace("__", ".", 1)
            example = meant if meant.partition(".")[0] in owners else "git.git_log"
            return f"'{pattern}' names no tool. Write the connector, a dot and the tool, as in '{example}'."
        if not any(fnmatchcase(name, owner) if dot else _overlap(f"{name}.*", pattern) for name in owners):
            cure = nearest(owner, owners) or f" Add [connectors.{owner}], or use one of: {', '.join(owners)}."
            return f"There is no connector or built-in toolset '{owner}'.{cure}"
        return None


def loops(automations: Mapping[str, Automation]) -> Iterator[list[str]]:
    """Each loop of `after`, with its first name again at the end."""
    graph = {name: automation.after for name, automation in automations.items() if automation.after}
    while True:
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            yield error.args[1]
            for name in error.args[1][1:]:
                del graph[name]
        else:
            return


def _overlap(one: str, other: str) -> bool:
    """Whether some tool's name could match both patterns."""
    if "*" not in one or "*" not in other:
        return matches([one], other) or matches([other], one)
    first, second = one.partition("*")[0], other.partition("*")[0]
    return first.startswith(second) or second.startswith(first)


def _waiting_for(key: str) -> str:
    return f"It depends on {key}, which has a mistake. Correct that."

"""Reads the settings. A section or entry with a mistake keeps its last valid value."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from scheduler.config.automation import Budget
from scheduler.config.building import merge_budget
from scheduler.config.entries import Inheritable, ProjectEntry, ServerEntry
from scheduler.config.environment import Environment
from scheduler.config.fields import check_name
from scheduler.config.files import Files
from scheduler.config.problems import Report
from scheduler.config.settings import DEFAULT_PROJECT, Assistant, Connector, Defaults, Model, Project, Server, Settings
from scheduler.config.values import BUILT_IN_TOOLSETS, COMMAND
from scheduler.errors import NotReady

T = TypeVar("T")
Reader = Callable[[object, Report], T | None]

# Expanded where they are used, so that their values are never stored.
_LATE_KEYS = frozenset({"heartbeat_url", "database_url", "api_key"})
_TLS_FILES = ("tls_cert", "tls_key", "tls_ca")


@dataclass(slots=True)
class Sections:
    document: Mapping[str, Any]
    files: Files
    environment: Environment
    report: Report
    lost: set[str] = field(default_factory=set)  # broken, with no earlier value: "defaults", "connectors.git"

    def read(self, previous: Settings | None) -> Settings:
        """If [server] is lost, its defaults stand in, so that the rest can still be checked."""
        last = previous or Settings(folder=self.files.folder, server=Server(data_dir=self._data_dir(None)))
        return Settings(
            folder=self.files.folder,
            server=self._section("server", self._server, previous and previous.server) or last.server,
            defaults=self._section("defaults", _defaults, previous and previous.defaults) or last.defaults,
            assistant=self._section("assistant", _assistant, previous and previous.assistant) or last.assistant,
            models=self._entries("models", _model, last.models),
            connectors=self._entries("connectors", self._connector, last.connectors),
            channels=self._entries("channels", _channel, last.channels),
            projects={DEFAULT_PROJECT: Project(), **self._entries("projects", self._project, last.projects)},
        )

    def _section(self, key: str, read: Reader[T], last: T | None) -> T | None:
        return self._either(key, self.document.get(key, {}), read, last)

    def _entries(self, key: str, read: Reader[T], last: Mapping[str, T]) -> dict[str, T]:
        section = self.document.get(key, {})
        if not isinstance(section, dict):
            self.report.add(key, f"It must be a table. Start each entry with a header such as [{key}.NAME].")
            return dict(last)
        entries = {name: self._either(f"{key}.{name}", section[name], read, last.get(name)) for name in section}
        return {name: entry for name, entry in entries.items() if entry is not None}

    def _either(self, key: str, written: object, read: Reader[T], last: T | None) -> T | None:
        before = len(self.report.problems)
        value = read(written, self.report.within(key))
        if len(self.report.problems) == before:
            return value
        if last is None:
            self.lost.add(key)
        return last

    def _server(self, table: object, report: Report) -> Server | None:
        entry = report.validate(ServerEntry, self._expanded(table, report) if isinstance(table, dict) else table)
        if entry is None:
            return None
        tls = {key: str(self.files.locate(path)) for key in _TLS_FILES if (path := getattr(entry.temporal, key))}
        located = {"data_dir": self._data_dir(entry.data_dir), "temporal": entry.temporal.model_copy(update=tls)}
        return Server(**dict(entry) | located)

    def _expanded(self, value: object, report: Report) -> object:
        if not isinstance(value, dict):
            return self.environment.expand(value) if isinstance(value, str) else value
        table = {}
        for key, item in value.items():
            with report.at(key):
                table[key] = item if key in _LATE_KEYS else self._expanded(item, report.within(key))
        return table

    def _data_dir(self, written: str | None) -> Path:
        return Path(os.path.normpath(self.files.locate(written or f"{self.report.file.stem}.state")))

    def _connector(self, table: object, report: Report) -> Connector | None:
        with report.at(""):
            check_name(name := report.key.partition(".")[2])
            if name in (*BUILT_IN_TOOLSETS, COMMAND):
                raise ValueError(f"'{name}' is the name of built-in tools. Choose another, such as '{name}-server'.")
        connector = report.validate(Connector, table)
        if connector is None or connector.command is None:
            return connector
        cwd = connector.cwd or "."
        with suppress(NotReady):  # it stays as written, and the run names the variable
            cwd = os.path.normpath(self.files.locate(self.environment.expand(cwd)))
        command = str(self.files.locate(connector.command)) if connector.command[0] == "~" else connector.command
        return connector.model_copy(update={"command": command, "cwd": cwd})

    def _project(self, table: object, report: Report) -> Project | None:
        with report.at(""):
            check_name(report.key.partition(".")[2])
        entry = report.validate(ProjectEntry, table)
        if entry is None:
            return None
        knowledge = tuple(Path(os.path.normpath(self.files.locate(folder))) for folder in entry.knowledge)
        return Project(description=entry.description, knowledge=knowledge)


def _defaults(table: object, report: Report) -> Defaults | None:
    entry = report.validate(Inheritable, table)
    if entry is None:
        return None
    merged = {"budget": merge_budget(Budget(), entry.budget), "sets_patience": "patience" in entry.model_fields_set}
    return Defaults(**dict(entry) | merged)


def _assistant(table: object, report: Report) -> Assistant | None:
    return report.validate(Assistant, table)


def _model(table: object, report: Report) -> Model | None:
    return report.validate(Model, table)


def _channel(url: object, report: Report) -> str | None:
    if isinstance(url, str) and re.match(r"\s*(\w+://|\$\{)", url):
        return url.strip()
    report.add("", 'A channel is an Apprise URL in quotes, such as "ntfy://my-topic" or "${SLACK_URL}".')
    return None

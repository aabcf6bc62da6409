"""Loads the configuration. A person's mistake is never an exception: it is reported, and all else still loads."""

import re
import time
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from scheduler.config.automation import Automation
from scheduler.config.building import build_automation
from scheduler.config.cautions import caution_automation, caution_settings
from scheduler.config.dream import dream_name, dream_table
from scheduler.config.entries import AutomationEntry
from scheduler.config.environment import Environment
from scheduler.config.fields import check_name
from scheduler.config.files import Files, Unreadable, digest_of
from scheduler.config.links import Links, loops
from scheduler.config.problems import Problem, Report
from scheduler.config.sections import Sections
from scheduler.config.settings import Settings
from scheduler.config.values import nearest

MAX_AUTOMATIONS = 10_000
TABLES = ("server", "defaults", "models", "connectors", "channels", "projects", "assistant", "automations")

Document = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Loaded:
    path: Path
    environment: Environment
    digests: Mapping[Path, str]  # of every file that was read, or looked for
    settings: Settings | None  # None if [server] cannot be known
    readable: bool = False  # if not, the file says nothing about which automations exist
    automations: dict[str, Automation] = field(default_factory=dict)
    broken: frozenset[str] = frozenset()  # in the file but invalid; each has a problem
    problems: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()

    @property
    def files(self) -> frozenset[Path]:
        return frozenset(self.digests)

    @property
    def digest(self) -> str:
        return self.digests[self.path]


def load(path: Path | str, previous: Settings | None = None, text: str | None = None) -> Loaded:
    """`previous` stands in for settings that are broken. `text` is loaded as if the file held it."""
    path = Path(path).absolute()
    files, report = Files(path.parent), Report(path)
    environment = Environment.read(path, files)
    report.problems.extend(Problem(environment.file, "", mistake) for mistake in environment.mistakes)
    unread = Loaded(path, environment, files.digests, previous)
    document = _parse(files, text, report)
    if document is None:
        return replace(unread, problems=tuple(report.problems))

    # Automations may be hiding under a misspelt table, and must not be taken for removed.
    strays = [key for key in document if key not in TABLES]
    for key in strays:
        report.add(key, _stray(key, document[key]))
    tables = _automation_tables(document, report)
    sections = Sections(document, files, environment, report)
    links = _link_settings(sections, previous, tables or {})
    automations, broken = _automations(tables or {}, links, document, files, report)
    if strays or tables is None:
        server_known = "server" not in sections.lost and not any(nearest(key, ["server"]) for key in strays)
        settings = previous or (links.settings if server_known else None)
        return replace(unread, settings=settings, problems=tuple(report.problems))

    warnings, now = Report(path), time.time()
    caution_settings(links.settings, environment, warnings)
    for name, automation in automations.items():
        caution_automation(automation, links.settings, environment, now, warnings.within(_key(automation), name))
    return replace(
        unread,
        settings=None if "server" in sections.lost else links.settings,
        readable=True,
        automations=automations,
        broken=broken,
        problems=tuple(report.problems),
        warnings=tuple(warnings.problems),
    )


def _parse(files: Files, text: str | None, report: Report) -> Document | None:
    path = report.file
    try:
        if text is None:
            text = files.text(path)
        else:
            files.digests[path] = digest_of(text.encode(errors="replace"))
        if document := tomllib.loads(text.removeprefix("\ufeff")):
            return document
        report.add("", "The file is empty. Add an automation, or the line [automations] if there are to be none.")
    except Unreadable as error:
        cause = str(error).replace(str(path), "The file", 1)
        report.add("", cause if path.exists() else f"{cause} `watchbill init` writes a first one.")
    except (ValueError, RecursionError) as error:
        report.add("", f"The file is not valid TOML: {error}. {_syntax_cure(text or '', str(error))}")
    return None


def _syntax_cure(text: str, error: str) -> str:
    """Names a character that came in with pasted text and looks like the right one. The line may hold a secret."""
    if place := re.search(r"line (\d+), column (\d+)", error):
        character = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if not character.isascii():
            return (
                f"There is a {unicodedata.name(character, 'special character').lower()} there. Type it as plain text."
            )
    return "Correct that line, or the one before it."


def _stray(key: str, value: object) -> str:
    suggestion = " Did you mean 'connectors'?" if key.lower().startswith("mcp") else nearest(key, TABLES)
    if isinstance(value, dict | list) or suggestion:
        return f"There is no such table.{suggestion or ' Use one of: ' + ', '.join(TABLES) + '.'}"
    return "This key stands outside every table. Move it below a header such as [server] or [defaults]."


def _automation_tables(document: Document, report: Report) -> Document | None:
    tables = document.get("automations", {})
    if not isinstance(tables, dict):
        report.add("automations", "It must be a table. Start each automation with a header like [automations.NAME].")
        return None
    if len(tables) > MAX_AUTOMATIONS:
        report.add("automations", f"There are {len(tables):,}, and the limit is {MAX_AUTOMATIONS:,}. Remove some.")
        return None
    return tables


def _link_settings(sections: Sections, previous: Settings | None, names: Document) -> Links:
    report = sections.report
    links = Links(sections.read(previous), sections.lost, {*names, *map(dream_name, _dreams(sections.document))})
    links.check_assistant(report.within("assistant"))
    before = len(report.problems)
    links.check_defaults(report.within("defaults"))
    if len(report.problems) == before or previous is None:
        return links
    return replace(links, settings=links.settings.model_copy(update={"defaults": previous.defaults}))


def _dreams(document: Document) -> Document:
    projects = document.get("projects")
    written = projects.items() if isinstance(projects, dict) else ()
    return {name: table["dream"] for name, table in written if isinstance(table, dict) and "dream" in table}


def _automations(
    tables: Document, links: Links, document: Document, files: Files, report: Report
) -> tuple[dict[str, Automation], frozenset[str]]:
    built = {}
    for name, table in tables.items():
        own = report.within(f"automations.{name}", name)
        with own.at(""):
            check_name(name)
        if automation := _automation(name, table, links, files, own):
            built[name] = automation
    built.update(_dream_automations(_dreams(document), tables, links, files, report))
    for loop in loops(built):
        shown = " -> ".join(loop if len(loop) < 10 else [*loop[:8], "..."])
        for name in loop[1:]:
            own = report.within(f"automations.{name}", name)
            own.add("after", f"These would start each other in a loop: {shown}. Remove one of the links.")
    broken = frozenset(problem.automation for problem in report.problems if problem.automation is not None)
    return {name: automation for name, automation in built.items() if name not in broken}, broken


def _automation(name: str, table: Document, links: Links, files: Files, report: Report) -> Automation | None:
    entry = report.validate(AutomationEntry, table)
    if entry is None:
        return None
    automation = build_automation(name, entry, table, links.settings.defaults, files, report)
    links.check(automation, entry, report)
    return automation


def _dream_automations(
    dreams: Document, tables: Document, links: Links, files: Files, report: Report
) -> Iterator[tuple[str, Automation]]:
    for project, dream in dreams.items():
        name, key = dream_name(project), f"projects.{project}.dream"
        # Reading the project has told these already. They are the dream's problems too.
        told = [index for index, problem in enumerate(report.problems) if problem.key.startswith(key)]
        for index in told:
            report.problems[index] = replace(report.problems[index], automation=name)
        if name in tables:
            report.add(key, f"The dream runs as '{name}', and an automation has that name. Rename the automation.")
        elif not told:
            own = Report(report.file, automation=name)
            automation = _automation(name, dream_table(project, dream), links, files, own)
            report.problems.extend(replace(problem, key=key) for problem in own.problems)
            if automation:
                yield name, automation.model_copy(update={"dream": True})


def _key(automation: Automation) -> str:
    return f"projects.{automation.project}.dream" if automation.dream else f"automations.{automation.name}"

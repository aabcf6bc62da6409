"""`watchbill check`: every mistake in the configuration at once, with no daemon and no model call."""

from typing import TYPE_CHECKING

import typer

from server.cli.options import Json, config_file
from server.cli.output import FAILED, MISUSED, Styled, complain, count, print_json, say, short_path

if TYPE_CHECKING:
    from scheduler.config.loading import Loaded


def check(as_json: Json = False) -> None:
    """Find every mistake in the configuration. Needs no daemon, and calls no model."""
    from scheduler.config.loading import load

    config = config_file()
    loaded = load(config)
    problems = list(map(str, loaded.problems))
    warnings = [*map(str, loaded.warnings), *_unready_models(loaded), *_written_secrets(loaded)]
    if as_json:
        names = sorted(loaded.automations)
        print_json({"ok": not problems, "automations": names, "problems": problems, "warnings": warnings})
    else:
        complain(problems, warnings)
        if problems:
            say(f"Found {count(len(problems), 'problem')}.")
        else:
            say(
                Styled("OK", "green", bold=True),
                f" {short_path(config)}: {count(len(loaded.automations), 'automation')}.",
            )
    if problems:
        raise typer.Exit(FAILED if config.exists() else MISUSED)


def _unready_models(loaded: "Loaded") -> list[str]:
    from scheduler.agent.providers import missing
    from scheduler.service.doctor import model_users

    if (settings := loaded.settings) is None:
        return []
    warnings = []
    for reference, users in model_users(loaded.automations.values()).items():
        if lack := missing(settings.model(reference), loaded.environment, settings.server.data_dir):
            warnings.append(f"{_some(users)} cannot run yet. {lack}")
    return warnings


def _written_secrets(loaded: "Loaded") -> list[str]:
    from scheduler.config.secrets import written_out

    keys = written_out(loaded.settings, loaded.automations.values()) if loaded.settings else []
    cure = f'Put it in {loaded.environment.file}, and write "${{NAME}}" in its place.'
    return [f"A secret is written out in {_some(keys)}, and so is stored in the database. {cure}"] if keys else []


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")

"""`watchbill init`: a first configuration that works as it stands."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from server.cli.options import Json, config_file
from server.cli.output import bold, dim, fail, print_json, say, short_path
from server.local import config_path

if TYPE_CHECKING:
    from scheduler.config.environment import Environment

STARTER = """\
# Watchbill's automations. A saved change takes effect at once; `watchbill check` finds mistakes.
# Keys go in .env, beside this file.

[defaults]
{models}

[automations.disk-space]
description = "Reports the free disk space on this machine, and flags a disk that is nearly full."
command = '''
df -Ph / "$HOME" | awk 'NR > 1 && !seen[$NF]++ {{
  print $NF " has " $(NF-2) " free of " $(NF-4) ($(NF-1) + 0 >= 90 ? ": NEARLY FULL" : "")
}}'
'''
command_effect = "read" # it changes nothing, so it also runs in a dry run
expose = true           # your assistant can see it and run it
schedule = {{ cron = "0 9 * * *", timezone = "{zone}" }}

{agent}
"""
AGENT = """\
[automations.second-opinion]
description = "Reviews a plan, given as the context, and names its three biggest risks."
prompt = "Review the plan that you are given. Name its three biggest risks, each with the cheapest way to test it."
expose = true"""


def init(
    model: Annotated[
        str | None, typer.Option(metavar="PROVIDER:NAME", help="The default model. Else the best one found here.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a small configuration that works at once. Never overwrites one."""
    from scheduler.agent import providers
    from scheduler.config.environment import Environment
    from scheduler.config.settings import Server, Settings

    config = config_file()
    if config.exists() or config.is_symlink():
        fail(f"{config} exists already, and was left as it is. Edit it, or choose another file with --config.")
    environment = Environment.read(config)
    found = providers.found(environment)
    reference = model or next(iter(found), None)
    others = [each for each in found if each != reference]
    no_settings = Settings(folder=config.parent, server=Server(data_dir=config.parent))
    chosen = no_settings.model(reference) if reference else None

    config.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    saved = _save_keys(chosen.provider, environment) if chosen else []
    with config.open("x", encoding="utf-8") as file:
        file.write(_starter(reference, others))

    if as_json:
        print_json({"config": str(config), "model": reference, "other_models": others, "saved": saved})
        return
    say("Wrote ", bold(short_path(config)))
    if chosen:
        say("Its model is ", bold(str(reference)), f". Also found here: {', '.join(others)}." if others else ".")
        if lack := providers.missing(chosen, environment):
            say(lack)
    else:
        say("No model was found here, and commands need none. The file says how to add one for agents.")
    if saved:
        say(f"Copied {' and '.join(saved)} to {short_path(environment.file)}, which only you can read.")
    _suggest_next_steps(config)


def _starter(reference: str | None, others: list[str]) -> str:
    from scheduler.config.providers import PROVIDERS
    from scheduler.zones import machine_zone

    def offer(other: str) -> str:
        keys = PROVIDERS[other.partition(":")[0]].keys
        return f'# model = "{other}"' + (f" # with {keys[0]}=... in .env" if keys else "")

    if reference:
        models, agent = [f"model = {json.dumps(reference, ensure_ascii=False)}", *map(offer, others)], AGENT
    else:
        usual = [f"{name}:{provider.suggested}" for name, provider in PROVIDERS.items() if provider.suggested]
        models = ["# For agents, choose one:", *map(offer, usual)]
        agent = "\n".join(f"# {line}" for line in ("An agent, for when you have a model:", *AGENT.splitlines()))
    return STARTER.format(models="\n".join(models), zone=machine_zone().key, agent=agent)


def _save_keys(provider_name: str, environment: "Environment") -> list[str]:
    """A daemon that is started on demand never sees this shell's variables, so they go into .env."""
    from dotenv import set_key

    from scheduler.config.providers import PROVIDERS

    provider = PROVIDERS[provider_name]
    # The address goes with the key, or a gateway's key would be sent to the vendor.
    wanted = filter(None, (*provider.keys, provider.url_variable, provider.option and provider.option[1]))
    names = [name for name in wanted if environment.inherited.get(name) and not environment.saved.get(name)]
    if names:
        environment.file.touch(mode=0o600)
        if not environment.file.is_file():
            fail(f"{environment.file} must be a file, to hold keys. Choose another folder with --config.")
        environment.file.chmod(0o600)
    for name in names:
        set_key(environment.file.resolve(), name, environment.inherited[name])
    return names


def _suggest_next_steps(config: Path) -> None:
    steps = {
        "watchbill run disk-space": "try an automation",
        "watchbill connect claude-desktop": "or claude-code, codex, cursor, vscode",
        "watchbill open": "see the console",
        "watchbill service install": "keep schedules firing after a reboot",
    }
    say("\nNext:")
    if str(config) != config_path(None):
        say(f"  export WATCHBILL_CONFIG={shlex.quote(str(config))}")
    for command, purpose in steps.items():
        say(f"  {command:<34}", dim(f"# {purpose}"))

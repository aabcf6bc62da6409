"""A source that prints a file, a follower for it, and ways to look at what they did."""

import json

from scheduler.service import findings, health
from scheduler.service.caller import OWNER
from tests.support.running import history, run
from tests.support.waiting import eventually


def source(scan="", keys="", name="logs"):
    command = f'command = ["cat", "{name}.json"]'
    return f'\n[automations.{name}]\n{command}\n{keys}\n[automations.{name}.scan]\nkey = "id"\n{scan}\n'


def follower(model, keys="", name="crew", after="logs"):
    """It uses the scripted model of the same name."""
    return f'{model.toml(name)}\n[automations.{name}]\nprompt = "Look."\nmodel = "{name}"\nafter = "{after}"\n{keys}\n'


def items(*ids, **fields):
    return [{"id": each, **fields} for each in ids]


async def scan(core, printed=None, name="logs", **options):
    """Scan, and return that run once all that follows from it has ended or needs a person."""
    if printed is not None:
        text = printed if isinstance(printed, str) else json.dumps(printed)
        (core.config.parent / f"{name}.json").write_bytes(text.encode())
    ended = await run(core, name, **options)
    await quiet(core)
    return ended


async def quiet(core):
    async def is_quiet():
        status = await health.status(core, OWNER)
        return not status.running and not status.queued

    await eventually(is_quiet)


async def states(core, name="logs", **filters):
    page = await findings.page(core, OWNER, name, limit=200, **filters)
    return {each.key: each.state for each in page.findings}


async def outcomes(core, name="crew"):
    return [each.outcome or each.status for each in await history(core, name)]


def given(request):
    """The keys of the findings in a request to the model."""
    lines = (line for text in request.said for line in text.split("\n") if line.startswith('{"finding"'))
    return [json.loads(line)["finding"].partition("/")[2] for line in lines]


def batches(model, name="crew"):
    return [given(request) for request in model.requests(name) if not request.turn]


def results(ended):
    return [(step.decision, step.result) for step in ended.steps if step.kind == "call"]

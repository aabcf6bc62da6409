"""Short ways to start and look at runs in a core of the test's own process."""

from scheduler.service import runs
from scheduler.service.caller import OWNER, Caller, Role
from tests.support.waiting import PATIENCE, eventually

ASSISTANT = Caller("stdio", "assistant", Role.ASSISTANT)
# A command that stays at work until the test makes a file named like its context.
HELD = '\'read name; until [ -e "${name:-go}" ]; do sleep 0.01; done; echo "${name:-go}"\''


async def run(core, name, caller=OWNER, **arguments):
    return await settled(core, await runs.start(core, caller, name, **arguments))


async def settled(core, run_id):
    """The run with its steps, once it has ended or needs a person."""
    return await runs.get(core, OWNER, run_id, PATIENCE, steps=True)


async def look(core, run_id):
    return await runs.get(core, OWNER, run_id, steps=True)


async def reaches(core, run_id, condition):
    async def reached():
        seen = await look(core, run_id)
        return condition(seen) and seen

    return await eventually(reached)


async def history(core, name, count=0):
    """An automation's runs, the oldest first, once there are at least `count`."""

    async def enough():
        page = await runs.page(core, OWNER, name, limit=200)
        return len(page.runs) >= count and page

    return (await eventually(enough)).runs[::-1]


async def fire(core, name, count):
    """Move the clock to the automation's next occurrence, and return its `count`th run when that has settled."""
    from storage import automations

    core.clock.set((await core.store.read(automations.require, name)).next_due)
    return await settled(core, (await history(core, name, count))[count - 1].run_id)


def decisions(seen):
    return [(step.tool, step.decision) for step in seen.steps if step.kind == "call"]


def verdict(seen):
    return seen.status, seen.outcome, seen.reason


def agent(model, connector=None, keys="", name="job", tools='["crm.*"]', provider="openai-compatible", **model_keys):
    """One AI automation with a scripted model of the same name. `keys` may end with more tables."""
    connected = f"{connector.toml()}" if connector else ""
    granted = f"tools = {tools}\n" if connector else ""
    head = f'[automations.{name}]\nprompt = "Do the job."\nmodel = "{name}"\nexpose = true\n'
    return f"{model.toml(name, provider, **model_keys)}{connected}\n{head}{granted}{keys}\n"


def hourly(name="job", keys=""):
    return f'\n[automations.{name}.schedule]\ncron = "0 * * * *"\ntimezone = "UTC"\n{keys}\n'

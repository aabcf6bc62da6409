"""Short ways to run an automation in the in-process core, and to look at what it left on the board."""

from scheduler.runs import lifecycle
from scheduler.runs.lifecycle import Order
from scheduler.service import issues, runs
from scheduler.service.caller import OWNER
from storage import automations
from storage.runs import Trigger
from tests.support.running import settled

FILTER = 'webhook = { filter = [{ question = "A bug?", choices = ["yes", "no"], pass_if = ["yes"] }] }\n'
# Prints its context, or fails with it if it starts with "fail". Told to "wait", it does until the file `go` exists.
SCRIPT = """'''
text=$(cat)
case $text in
  fail*) echo "$text" >&2; exit 1 ;;
  wait) while [ ! -e go ]; do sleep 0.01; done ;;
esac
printf %s "$text"
'''"""


def echo(name="echo", extra="", mode="create_issue"):
    return f'\n[automations.{name}]\ncommand = {SCRIPT}\ncommand_effect = "read"\nmode = "{mode}"\n{extra}\n'


def agent(name, extra=""):
    """It uses the scripted model of the same name."""
    return f'\n[automations.{name}]\nprompt = "Do the work."\nmodel = "{name}"\n{extra}\n'


async def run(core, name="echo", context=None, **options):
    return await settled(core, await runs.start(core, OWNER, name, context, **options))


async def automatic(core, name, trigger=Trigger.SCHEDULE, **order):
    """Queue a run as a trigger would, without waiting for one."""

    def enqueue(tx):
        return lifecycle.enqueue(tx, automations.require(tx, name), Order(trigger, trigger, **order))

    return await core.store.write(enqueue)


async def issue_of(core, name="echo", context=None):
    return await issues.get(core, OWNER, (await run(core, name, context)).issue)


async def status(core, number):
    return (await issues.get(core, OWNER, number)).status


async def numbers(core, caller=OWNER, **filters):
    return [issue.number for issue in (await issues.page(core, caller, **filters)).issues]


def calls(run):
    return [step for step in run.steps if step.kind == "call"]

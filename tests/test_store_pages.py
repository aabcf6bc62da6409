"""Listing runs for a caller who may see only some of them."""

import itertools
import random

from scheduler.runs import lifecycle
from storage import automations, runs
from storage.runs import Trigger

NAMES = ("a", "b", "c", "hidden")
AUTOMATIONS = "".join(
    f'[automations.{name}]\ncommand = "true"\npaused = true\nexpose = {str(name != "hidden").lower()}\n'
    for name in NAMES
)


def fill(tx):
    chance = random.Random(1)
    for name in [*chance.choices(NAMES, k=40), *["hidden"] * 40, *chance.choices(NAMES, (1, 1, 0, 9), k=40)]:
        entry, order = automations.require(tx, name), lifecycle.Order(Trigger.WEBHOOK, "webhook")
        if chance.random() < 0.5:
            lifecycle.skip(tx, entry, order, "missed", "It was missed.")
        else:
            lifecycle.enqueue(tx, entry, order)


async def test_a_page_is_whole_and_in_order_however_many_hidden_runs_lie_between(cores):
    def check(tx):
        every = runs.page(tx, limit=1000)
        for among, status, before, limit in itertools.product(
            (None, [], ["c"], ["a", "c", "hidden"]), (None, "skipped", "failed"), (None, 80, 9), (1, 3, 50)
        ):
            expected = [
                run
                for run in every
                if run.automation in {"a", "b", "c"}.intersection(NAMES if among is None else among)
                and status in (None, run.status)
                and run.id < (before or 1000)
            ]
            found = runs.page(tx, exposed_only=True, among=among, status=status, before=before, limit=limit)
            assert found == expected[:limit]

    async with cores.open(AUTOMATIONS) as core:
        await core.store.write(fill)
        await core.store.read(check)

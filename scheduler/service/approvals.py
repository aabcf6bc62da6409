"""A person's answer to a call that waits."""

from dataclasses import replace

from scheduler.errors import Refusal
from scheduler.runs import lifecycle
from scheduler.service import lookup
from scheduler.service.caller import Caller
from scheduler.service.core import Core
from scheduler.service.run_views import view
from scheduler.service.views import RunView
from storage import runs, steps
from storage.database import Tx
from storage.runs import Run, Status
from storage.steps import Decision


async def waiting(core: Core, caller: Caller, limit: int = lifecycle.MAX_QUEUED) -> list[RunView]:
    """The oldest first."""
    caller.require_person("list approvals")

    def read(tx: Tx) -> list[RunView]:
        found = runs.page(tx, status=Status.AWAITING_INPUT, limit=limit)
        return [view(tx, caller, core.base_url, each) for each in reversed(found)]

    return await core.store.read(read)


async def decide(
    core: Core, caller: Caller, run_ids: list[str], approve: bool, step: int | None = None
) -> list[RunView]:
    """`step` is the call that the person was shown. All of the runs are decided, or none."""
    caller.require_admin("approve or deny a call")

    def write(tx: Tx) -> list[RunView]:
        found = {run.id: run for run in (lookup.run(tx, caller, each) for each in run_ids)}
        return [view(tx, caller, core.base_url, answer(tx, run, caller.name, approve, step)) for run in found.values()]

    return await core.store.write(write)


def answer(tx: Tx, run: Run, person: str, approve: bool, shown: int | None) -> Run:
    call = steps.unsettled(tx, run.id) if run.status == Status.AWAITING_INPUT else None
    if call is None or (run.deadline or tx.now) < tx.now:
        raise Refusal(f"{run.label} does not wait for a decision any more. `watchbill show {run.label}` says why.")
    if shown not in (None, call.number):
        raise Refusal(f"{run.label} now waits for another call than the one shown. Look at it again.")
    if approve:
        call = replace(call, decision=Decision.APPROVED, decided_by=person)
    else:
        text = "A person denied this call, so it was not made. Carry on without it."
        call = replace(call, decision=Decision.DENIED, decided_by=person, text=text)
    steps.put(tx, run.id, call)
    return lifecycle.requeue(tx, run)

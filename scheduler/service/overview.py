"""Figures and summaries for a person who looks over the whole instance."""

from scheduler.service.caller import Caller
from scheduler.service.core import Core
from storage import runs
from storage.runs import Status


async def waiting(core: Core, caller: Caller) -> int:
    """How many runs wait for approval."""
    caller.require_person("count approvals")
    return await core.store.read(runs.count, Status.AWAITING_INPUT)

"""The dream is an ordinary run, except that it needs a reason: memory that has changed, or a person's instruction."""

from scheduler.agent.endings import Ended, succeeded
from scheduler.agent.journal import Journal
from storage import memory
from storage.runs import Outcome


async def begin(journal: Journal) -> None:
    """Raises Ended if there is nothing to dream about. What changes from here on is for the next dream."""
    job, project = journal.job, journal.job.automation.project
    if any(step.agent for step in journal.steps):
        return
    if not job.context and not await journal.store.read(memory.has_undreamt_changes, project, job.observing):
        raise Ended(succeeded(Outcome.NOTHING_FOUND, None, "unchanged", "Memory has not changed since the last dream."))
    if not job.run.dry_run:
        await journal.proceed(lambda tx, _: memory.begin_dream(tx, project))

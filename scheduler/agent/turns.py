"""One request to a model, within every budget."""

from scheduler.agent import budget
from scheduler.agent.conversation import Conversation, Rejected, Turn
from scheduler.agent.endings import Ended, Postponed, failed
from scheduler.agent.journal import Journal
from scheduler.agent.retries import persist
from scheduler.config import registry
from storage.database import Tx
from storage.runs import Run
from storage.steps import Kind, Step

REQUEST_TIMEOUT = 300.0
ROOM_TO_REPORT = 2_000  # tokens, so that a last turn can still finish


async def ask(
    journal: Journal, conversation: Conversation, agent: str | None, kind: Kind = Kind.TURN
) -> tuple[Turn, Step]:
    allowed = journal.job.automation.budget
    if ending := budget.exhausted(allowed, journal.used, "The run"):
        raise Ended(ending)

    async def attempt() -> Turn:
        await journal.proceed(_within_daily_budget)
        return await conversation.ask(max(allowed.tokens - journal.used.tokens, ROOM_TO_REPORT), REQUEST_TIMEOUT)

    try:
        turn = await persist(journal, agent, attempt)
    except Rejected as error:
        raise Ended(failed("model_error", journal.scrub(str(error)))) from error
    usage = {"input_tokens": turn.input_tokens, "output_tokens": turn.output_tokens, "usd": turn.usd}
    step = journal.add(kind, agent, text=journal.scrub(turn.text), message=journal.scrub(turn.message), **usage)
    if turn.refusal:
        raise Ended(failed("model_error", journal.scrub(turn.refusal)))
    return turn, step


def _within_daily_budget(tx: Tx, run: Run) -> None:
    if budget.daily_hold(tx, registry.settings(tx), registry.current(tx, run.automation)):
        raise Postponed

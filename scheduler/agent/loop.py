"""One agent at work: ask the model, settle its calls, and go on until it finishes.

The conversation is a function of the journal alone, so a run that is resumed continues exactly where it was.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from scheduler.agent import budget, calls, outcomes, turns
from scheduler.agent.conversation import Call, Offered
from scheduler.agent.endings import Ended, failed
from scheduler.agent.instructions import Data, opening
from scheduler.agent.journal import Journal
from scheduler.agent.outcomes import FINISH
from scheduler.agent.readiness import Means, Member
from scheduler.config.values import Effect
from scheduler.tools.offers import offer
from scheduler.tools.pages import PAGE, READ_PAGE, first_page
from scheduler.tools.toolsets import BUILTINS
from storage.runs import Outcome
from storage.steps import UNSETTLED, Decision, Kind, Step

REMINDER = "You have not called finish. Call it now, with the outcome and your whole report."
WARNING = "Your budget is nearly used up, and this is your last step. Call finish now, and say what is left undone."
MALFORMED = f"finish needs `output` as text, and `outcome` as one of {', '.join(outcomes.REPORTABLE)}."
PREMATURE = "First read the results of this turn's other calls. Then call finish again, alone."
CUT_OFF = "Your reply was cut off at the limit of its length, so this call was not made. Write less at a time."


async def work(journal: Journal, means: Means, member: Member, inputs: Sequence[Data]) -> Step:
    """Start or continue the agent, and return its report."""
    name = member.agent.name
    if not any(step.kind == Kind.INSTRUCTIONS and step.agent == name for step in journal.steps):
        start = await journal.store.read(opening, journal.job, member.agent)
        journal.add(Kind.INSTRUCTIONS, name, text=journal.scrub(start.instructions))
        journal.add(Kind.MESSAGE, name, text=journal.scrub(start.message))
        for data in (*inputs, *start.background):
            journal.add(Kind.MESSAGE, name, tool=data.source, text=journal.scrub(data.text))
    loop = _Loop(journal, means, member)
    async with loop.conversation:
        return await loop.run()


class _Loop:
    def __init__(self, journal: Journal, means: Means, member: Member) -> None:
        self.journal, self.means, self.member, self.agent = journal, means, member, member.agent
        record = [step for step in journal.steps if step.agent == self.agent.name and step.kind != Kind.EVENT]
        pages = member.tools or any(step.kind == Kind.MESSAGE and len(step.text) > PAGE for step in record)
        self.offers = offer((*member.tools, READ_PAGE.tool) if pages else (), journal.scrub)
        tools: list[Offered] = [*self.offers.values(), FINISH]
        self.conversation = member.link.converse(record[0].text, tools)
        self.used = budget.Used()
        self.turn: Step | None = None
        self.waiting: list[Call] = []  # the latest turn's calls that are not settled yet
        self.unsettled: Step | None = None
        self.may_finish = True  # the latest turn's other calls have nothing to tell that could change its report
        self.silent = False  # the latest turn made no call, and nothing was said since
        self.said: set[str] = set()
        self.words: dict[str, None] = {}  # what it said in turns that made no call
        for step in record[1:]:
            if step.kind == Kind.TURN:
                self._hear(step, self.conversation.recall(step.message or ""))
            elif step.decision in UNSETTLED:
                self.unsettled = step
            else:
                self._tell(step)

    async def run(self) -> Step:
        while True:
            if self.silent and REMINDER in self.said:
                return self._unreported()
            # No call is made whose result the model could never read, unless the model finishes along with it.
            if not any(call.name == FINISH.name for call in self.waiting):
                self._check_budgets(self.used, self.journal.used)
            while self.waiting:
                call = self.waiting[0]
                step = self._finish(call) if call.name == FINISH.name else await self._call(call)
                if step.kind == Kind.FINISH:
                    return step
                self._tell(step)
            await self._ask()

    def _hear(self, turn: Step, made: Sequence[Call]) -> None:
        self.turn, self.used = turn, self.used.plus(turn)
        self.waiting = sorted(made, key=lambda call: call.name == FINISH.name)
        self.silent, self.may_finish = not made, True
        if not made and turn.text.strip():
            self.words[turn.text] = None

    def _tell(self, step: Step) -> None:
        if step.kind == Kind.MESSAGE:
            self.conversation.say(first_page(step.tool, step.text, step.number) if step.tool else step.text)
            self.silent = False
            if self.turn or step.text == WARNING:
                self.said.add(step.text)
            return
        call = self.waiting.pop(0)
        text = step.text
        if step.decision in (Decision.APPLIED, Decision.FAILED):
            text = first_page(step.tool or call.name, text, step.number)
        self.conversation.answer(
            call.id, call.name, f"The call failed.\n{text}" if step.decision == Decision.FAILED else text
        )
        self.may_finish &= step.decision in (Decision.APPLIED, Decision.PROPOSED) and step.effect != Effect.READ

    def _say(self, text: str) -> None:
        if text not in self.said:
            self._tell(self.journal.add(Kind.MESSAGE, self.agent.name, text=text))

    async def _ask(self) -> None:
        self._check_budgets(self.used, self.journal.used)
        if self.silent:
            self._say(REMINDER)
        # The next turn will cost about what the latest did.
        like = self.turn or self.journal.draft(Kind.TURN, self.agent.name)
        try:
            self._check_budgets(self.used.plus(like), self.journal.used.plus(like))
        except Ended:
            self._say(WARNING)
        turn, step = await turns.ask(self.journal, self.conversation, self.agent.name)
        self._hear(step, turn.calls)
        # Arguments that were cut short can still look whole.
        while turn.cut and self.waiting:
            self._tell(self._turn_down(self.waiting[0], CUT_OFF))
        if turn.cut and self.silent and REMINDER in self.said:
            raise Ended(failed("model_error", "The model's reply was cut off. Raise its max_tokens, or ask for less."))

    def _check_budgets(self, own: budget.Used, whole: budget.Used) -> None:
        ending = budget.exhausted(self.journal.job.automation.budget, whole, "The run")
        if ending := ending or budget.exhausted(self.agent.budget, own, f"The agent {self.agent.name}"):
            raise Ended(ending)

    async def _call(self, call: Call) -> Step:
        earlier, self.unsettled = self.unsettled, None
        return await calls.make(self.journal, self._request(call), earlier)

    def _request(self, call: Call) -> calls.Request:
        scrub = self.journal.scrub
        request = partial(calls.Request, self.agent, call_id=scrub(call.id))
        written = scrub.value(dict(call.arguments)) if call.arguments is not None else None
        arguments = written if isinstance(written, dict) else {"unparsed": scrub(call.raw)}
        offered = self.offers.get(call.name)
        if offered is None:
            rationale = str(arguments.pop("rationale", ""))
            return request(scrub(call.name.replace("__", ".", 1)), Effect.WRITE, arguments, None, rationale)
        tool = offered.tool
        own, rationale = offered.split(arguments)
        mistake = "they are not a JSON object" if written is None else offered.mistake(own)
        if builtin := (READ_PAGE if tool is READ_PAGE.tool else BUILTINS.get(tool.name)):
            return request(tool.name, tool.effect, own, builtin, rationale, mistake=mistake)
        name = tool.name.partition(".")[0]
        connector = self.journal.job.settings.connectors[name]
        way = partial(self.means.connectors.call, name, connector, self.means.environment, tool, own)
        return request(tool.name, tool.effect, own, way, rationale, mistake=mistake)

    def _finish(self, call: Call) -> Step:
        report = outcomes.report(call.arguments)
        if report and self.may_finish:
            return self._report(report.outcome, self.journal.scrub(report.output))
        return self._turn_down(call, PREMATURE if report else MALFORMED)

    def _turn_down(self, call: Call, why: str) -> Step:
        step = calls.draft(self.journal, self._request(call))
        return self.journal.put(replace(step, effect=None, decision=Decision.BLOCKED, text=why))

    def _unreported(self) -> Step:
        if not self.words:
            raise Ended(failed("no_answer", "The model said nothing and did not call finish, even when reminded."))
        return self._report(Outcome.UNREPORTED, "\n\n".join(self.words))

    def _report(self, outcome: Outcome, output: str) -> Step:
        return self.journal.add(Kind.FINISH, self.agent.name, outcome=outcome, text=output)

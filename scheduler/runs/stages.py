"""The work of a run, in order: checks, the command, then each agent. A stage that is in the journal is not redone."""

import asyncio
from dataclasses import replace

from scheduler.agent import budget, loop, outcomes, smart_filter
from scheduler.agent.endings import FAILURES, Ended, Ending, succeeded
from scheduler.agent.instructions import Data, readable
from scheduler.agent.journal import Journal
from scheduler.agent.readiness import Means, Member, muster
from scheduler.agent.retries import persist
from scheduler.config.values import Mode
from scheduler.runs import command, cycle, dream, scan
from scheduler.workspace import brief, tracking
from storage.runs import Outcome, Trigger
from storage.steps import Kind, Step


async def perform(journal: Journal, means: Means) -> Ending:
    job, automation = journal.job, journal.job.automation
    # What there is nothing to do for ends here, before a model or a connector is woken.
    if automation.dream:
        await dream.begin(journal)
    follows_source = automation.after and not automation.scan and job.input is None
    batch = await cycle.take(journal) if follows_source else cycle.NO_BATCH
    if job.follows_up:
        await cycle.guard_follow_up(journal)

    crew = await persist(journal, None, lambda: muster(means, job.settings, automation))
    if job.run.trigger == Trigger.WEBHOOK and automation.webhook and automation.webhook.filter:
        await smart_filter.screen(journal, await means.link(job.settings, automation.model))
    source = "issue thread" if job.follows_up else "earlier run" if job.run.trigger == Trigger.AFTER else "payload"
    inputs = batch.as_data() if job.input is None else [Data(source, job.input)]
    # A comment is for the agent to answer, and must not set off the command again.
    if automation.command is None or (job.follows_up and crew):
        return await _crew(journal, means, crew, inputs)
    if automation.scan:
        return await _scan(journal, means, crew, inputs)

    printed = await command.output(journal, means, stdin=batch.lines)
    try:
        inputs += await command.news(journal, printed)
        ending = await _crew(journal, means, crew, inputs) if crew else succeeded(Outcome.DONE, printed)
    except Ended as ended:
        ending = ended.ending
    return replace(ending, baseline=printed) if automation.only_if_changed else ending


async def _scan(journal: Journal, means: Means, crew: list[Member], inputs: list[Data]) -> Ending:
    """A source's own agents work through its findings as a follower's do, and a further batch needs no new scan."""
    if not crew:
        return await scan.perform(journal, means)
    scanned = None
    if journal.run.trigger != Trigger.AFTER or journal.job.input is not None:
        scanned = await scan.perform(journal, means)
        inputs = [*inputs, Data("scan", scanned.output or "")]
    try:
        ending = await _crew(journal, means, crew, [*inputs, *(await cycle.take(journal)).as_data()])
    except Ended as ended:
        ending = ended.ending
    looks_fine = ending.outcome in (Outcome.DONE, Outcome.NOTHING_FOUND)
    if looks_fine and scanned and scanned.outcome is Outcome.NEEDS_DECISION:  # a detector could not be evaluated
        return replace(scanned, output=ending.output or scanned.output)
    return ending


async def _crew(journal: Journal, means: Means, crew: list[Member], inputs: list[Data]) -> Ending:
    automation = journal.job.automation
    if automation.mode is Mode.CREATE_ISSUE and journal.run.issue is None:
        journal.run = await journal.proceed(lambda tx, run: tracking.passed(tx, run, automation))
    for member in crew:
        name = member.agent.name
        report = next((step for step in journal.steps if step.kind == Kind.FINISH and step.agent == name), None)
        report = report or await _within_own_time(journal, means, member, inputs)
        outcome = Outcome(report.outcome or Outcome.FAILED)
        if outcome in FAILURES or outcomes.unread([step for step in journal.steps if step.agent == name], outcome):
            break
        inputs = [*inputs, Data(f"report of {name}", report.text)]
    return outcomes.judge(() if journal.job.follows_up else automation.requires, journal.steps)


async def _keep_brief(journal: Journal) -> None:
    """So that the version which an agent is about to read can be looked up later."""
    project = journal.job.automation.project
    current = await journal.store.read(brief.current, project)
    if current.at is None:
        await journal.proceed(lambda tx, _: brief.keep(tx, project, current))


async def _within_own_time(journal: Journal, means: Means, member: Member, inputs: list[Data]) -> Step:
    agent = member.agent
    if readable(agent) and not journal.run.dry_run:
        await _keep_brief(journal)
    began = next((step.seconds for step in journal.steps if step.agent == agent.name), journal.seconds)
    try:
        async with asyncio.timeout(began + agent.budget.time - journal.seconds):
            return await loop.work(journal, means, member, inputs)
    except TimeoutError as error:
        raise Ended(budget.out_of_time(agent.budget, f"The agent {agent.name}")) from error

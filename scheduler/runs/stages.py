"""The work of a run, in order: checks, the command, then each agent. A stage that is in the journal is not redone."""

import asyncio
from dataclasses import replace

from scheduler.agent import budget, loop, outcomes, smart_filter
from scheduler.agent.endings import FAILURES, Ended, Ending, succeeded
from scheduler.agent.instructions import Data
from scheduler.agent.journal import Journal
from scheduler.agent.readiness import Means, Member, muster
from scheduler.agent.retries import persist
from scheduler.config.values import Mode
from scheduler.runs import command
from scheduler.workspace import tracking
from storage.runs import Outcome, Trigger
from storage.steps import Kind, Step


async def perform(journal: Journal, means: Means) -> Ending:
    job, automation = journal.job, journal.job.automation
    crew = await persist(journal, None, lambda: muster(means, job.settings, automation))
    if job.run.trigger == Trigger.WEBHOOK and automation.webhook and automation.webhook.filter:
        await smart_filter.screen(journal, await means.link(job.settings, automation.model))
    source = "issue thread" if job.follows_up else "earlier run" if job.run.trigger == Trigger.AFTER else "payload"
    inputs = [] if job.input is None else [Data(source, job.input)]
    # A comment is for the agent to answer, and must not set off the command again.
    if automation.command is None or (job.follows_up and crew):
        return await _crew(journal, means, crew, inputs)

    printed = await command.output(journal, means)
    try:
        inputs += await command.news(journal, printed)
        ending = await _crew(journal, means, crew, inputs) if crew else succeeded(Outcome.DONE, printed)
    except Ended as ended:
        ending = ended.ending
    return replace(ending, baseline=printed) if automation.only_if_changed else ending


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


async def _within_own_time(journal: Journal, means: Means, member: Member, inputs: list[Data]) -> Step:
    agent = member.agent
    began = next((step.seconds for step in journal.steps if step.agent == agent.name), journal.seconds)
    try:
        async with asyncio.timeout(began + agent.budget.time - journal.seconds):
            return await loop.work(journal, means, member, inputs)
    except TimeoutError as error:
        raise Ended(budget.out_of_time(agent.budget, f"The agent {agent.name}")) from error

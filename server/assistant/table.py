"""The tools. Every chat pays for these words, so they are few."""

from scheduler.config.values import Effect
from scheduler.service.drafts import DraftView
from scheduler.service.views import AgentPage, RunPage
from server.assistant import drafts, runs
from server.assistant.tool import Tool

_ROWS = (
    Tool(
        "list_agents",
        "List agents",
        "List the agents (automations) that you can run: what each does, its trigger and its last run. Start here.",
        runs.ListAgents,
        AgentPage,
        runs.list_agents,
    ),
    Tool(
        "run_agent",
        "Run an agent",
        "Run an agent now, with its own tools, and wait for the result. If the run is not over in time it goes on: "
        "call get_run, and do not start it again. Only the status succeeded means that the work was done.",
        runs.RunAgent,
        runs.RunReply,
        runs.run_agent,
        effect=Effect.DESTRUCTIVE,  # an agent can do whatever its owner has granted it
        idempotent=False,
        open_world=True,
    ),
    Tool(
        "get_run",
        "Get a run",
        "Get a run's status, output and cost, or wait for it to end.",
        runs.GetRun,
        runs.RunReply,
        runs.get_run,
    ),
    Tool(
        "list_runs",
        "List runs",
        "List runs, newest first, including scheduled and webhook runs. get_run has their output.",
        runs.ListRuns,
        RunPage,
        runs.list_runs,
    ),
    Tool(
        "cancel_run",
        "Cancel a run",
        "Stop a run. What it has already done is not undone.",
        runs.CancelRun,
        runs.RunReply,
        runs.cancel_run,
        effect=Effect.DESTRUCTIVE,
    ),
    Tool(
        "draft_agent",
        "Draft an agent",
        "Propose a new agent, with or without a schedule. It stays paused until the user switches it on.",
        drafts.DraftAgent,
        DraftView,
        drafts.draft_agent,
        effect=Effect.WRITE,
        offered=lambda settings: settings.assistant.may_draft,
    ),
)
TOOLS = {tool.name: tool for tool in _ROWS}

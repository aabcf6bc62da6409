"""The tools. Every chat pays for these words, so they are few."""

from scheduler.config.values import Effect
from scheduler.service.drafts import DraftView
from scheduler.service.issue_views import IssuePage
from scheduler.service.views import AgentPage, RunPage
from server.assistant import drafts, issues, runs
from server.assistant.tool import Tool

_ROWS = (
    Tool(
        "list_agents",
        "List agents",
        "List the agents (automations) you can run, with their triggers and last runs. Start here.",
        runs.ListAgents,
        AgentPage,
        runs.list_agents,
    ),
    Tool(
        "run_agent",
        "Run an agent",
        "Run an agent now and wait for its result. A slow run goes on: call get_run, do not start it again. "
        "Only status succeeded means the work was done.",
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
        "List runs of any trigger, newest first. get_run has their output.",
        runs.ListRuns,
        RunPage,
        runs.list_runs,
    ),
    Tool(
        "cancel_run",
        "Cancel a run",
        "Stop a run. What it did is not undone.",
        runs.CancelRun,
        runs.RunReply,
        runs.cancel_run,
        effect=Effect.DESTRUCTIVE,
    ),
    Tool(
        "list_issues",
        "List issues",
        "List the agents' issues, newest first. in_review awaits a reader; blocked did not get done.",
        issues.ListIssues,
        IssuePage,
        issues.list_issues,
    ),
    Tool(
        "get_issue",
        "Get an issue",
        "Read an issue and its comments.",
        issues.GetIssue,
        issues.IssueReply,
        issues.get_issue,
    ),
    Tool(
        "update_issue",
        "Update an issue",
        "Comment on an issue, move it, or both.",
        issues.UpdateIssue,
        issues.IssueReply,
        issues.update_issue,
        effect=Effect.DESTRUCTIVE,  # it can cancel a run, or start one
        idempotent=False,
        open_world=True,
    ),
    Tool(
        "draft_agent",
        "Draft an agent",
        "Propose a new agent, scheduled or not. It is paused until the user switches it on.",
        drafts.DraftAgent,
        DraftView,
        drafts.draft_agent,
        effect=Effect.WRITE,
        offered=lambda settings: settings.assistant.may_draft,
    ),
)
TOOLS = {tool.name: tool for tool in _ROWS}

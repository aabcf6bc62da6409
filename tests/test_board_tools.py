"""Agents at the board, through the gate."""

from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from scheduler.errors import Refusal
from scheduler.service import issues
from scheduler.service.caller import OWNER
from tests.support.board import agent, calls, echo, numbers, run, status
from tests.support.model import call, finish, together
from tests.support.running import ASSISTANT, settled

LOGS = """
[automations.logs]
command = ["echo", '[{"id": "a"}, {"id": "b/c"}]']
scan = { key = "id" }
"""


async def found(core, caller, query):
    return await numbers(core, caller, query=query)


def opening(**arguments):
    return call("board__open_issue", **{"title": "Slow checkout", "key": "checkout"} | arguments)


@pytest.fixture
def board(cores, model):
    """Gives the core, and a function that makes the calls in one run and returns their steps."""

    @asynccontextmanager
    async def open_board(others=""):
        clerk = agent("clerk", 'tools = ["board.*"]\nmode = "run_only"')
        async with cores.open(model.toml("clerk") + clerk + others) as core:

            async def act(*wanted, **options):
                model.script("clerk", together(*wanted), finish())
                return calls(await run(core, "clerk", **options))

            yield core, act

    return open_board


def decisions(steps):
    return [step.decision for step in steps]


async def test_the_same_key_enriches_the_open_issue_instead_of_making_a_second(board):
    async with board(LOGS) as (core, act):
        await run(core, "logs")
        await act(opening(kind="inquiry", body="Seen once.", findings=["logs/a"]))
        more = opening(kind="case", key=" Checkout", body="Again.", findings=["logs/a", "logs/b/c"], hypotheses=["DNS"])
        steps = await act(more, more)
        assert await numbers(core) == await numbers(core, kind="case", query="dns") == [1]
        issue = await issues.get(core, OWNER, 1)
    assert (issue.kind, issue.key, issue.status) == ("case", "checkout", "todo")
    assert (issue.findings, issue.hypotheses) == (["logs/a", "logs/b/c"], ["DNS"])
    assert [each.text for each in issue.comments] == ["Seen once.", "Again."]
    assert "nothing new" in steps[1].result


async def test_a_key_that_a_person_cancelled_is_not_opened_again_but_one_that_is_done_is(board):
    async with board() as (core, act):
        await act(opening(), opening(key="", title="Full disk"))
        await issues.update(core, OWNER, 1, status="cancelled")
        await issues.update(core, OWNER, 2, status="done")
        steps = await act(opening(), call("board__move_issue", issue=1, status="todo"), opening(key="full disk"))
        assert decisions(steps) == ["blocked", "blocked", "applied"]
        assert await numbers(core, status="open") == [3]
        with pytest.raises(Refusal, match="Issue 3 is open with the same key"):
            await issues.update(core, OWNER, 2, status="todo")


async def test_a_mistaken_or_dry_opening_leaves_no_issue(board):
    async with board(LOGS) as (core, act):
        await run(core, "logs")
        mistakes = (opening(hypotheses=["DNS"]), opening(findings=["a"]), opening(findings=["logs/invented"]))
        assert decisions(await act(*mistakes)) == ["failed"] * 3
        assert decisions(await act(opening(kind="bug"))) == ["blocked"]
        assert decisions(await act(opening(), dry_run=True)) == ["proposed"]
        assert await numbers(core) == []


async def test_an_agent_lists_reads_comments_and_moves_only_within_its_project(board):
    async with board("[projects.other]\n" + echo() + echo("far", 'project = "other"')) as (core, act):
        await run(core, "echo", "A near report.")
        await run(core, "far", "A far report.")
        listed, read, *changes = await act(
            call("board__list_issues", query="report"),
            call("board__read_issue", issue=1),
            call("board__comment", issue=1, text="Checked."),
            call("board__move_issue", issue=1, status="done"),
            call("board__read_issue", issue=2),
            call("board__comment", issue=2, text="Checked."),
            call("board__move_issue", issue=2, status="done"),
        )
        assert (await status(core, 1), await status(core, 2)) == ("done", "in_review")
        assert (await issues.get(core, OWNER, 1)).comments[1].author == "clerk"
    assert "Issue 1 " in listed.result
    assert "Issue 2 " not in listed.result
    assert "A near report." in read.result
    assert decisions(changes) == ["applied"] * 2 + ["failed"] * 3


async def test_no_agent_moves_an_issue_out_of_review_past_its_reviewer(board):
    async with board(echo(extra='reviewer = "lead"')) as (core, act):
        await run(core, "echo", "report")
        assert decisions(await act(call("board__move_issue", issue=1, status="done"))) == ["blocked"]
        assert await status(core, 1) == "in_review"


async def test_an_assistant_does_not_see_what_an_unexposed_agent_said_on_an_exposed_issue(board):
    async with board(echo(extra="expose = true")) as (core, act):
        await run(core, "echo", "report")
        await act(call("board__comment", issue=1, text="For the owner's eyes."))
        assert [each.author for each in (await issues.get(core, ASSISTANT, 1)).comments] == ["echo"]
        assert (await issues.page(core, ASSISTANT)).issues[0].comments == []
        for query in ("eyes", "report eyes"):
            assert (await found(core, OWNER, query), await found(core, ASSISTANT, query)) == ([1], [])
        await act(call("board__comment", issue=1, text="Another report."))
        assert await found(core, OWNER, "report") == await found(core, ASSISTANT, "report") == [1]


async def test_a_search_matches_what_another_exposed_agent_said_unless_the_key_leaves_that_agent_out(board, model):
    public = model.toml("public") + agent("public", 'tools = ["board.*"]\nmode = "run_only"\nexpose = true')
    async with board(echo(extra="expose = true") + public) as (core, _):
        await run(core, "echo", "report")
        model.script("public", call("board__comment", issue=1, text="Seconded."), finish())
        await run(core, "public")
        narrow = replace(ASSISTANT, agents=frozenset({"echo"}))
        assert (await found(core, ASSISTANT, "seconded"), await found(core, narrow, "seconded")) == ([1], [])


async def test_an_assistant_learns_nothing_of_an_unexposed_source_or_issue_from_an_exposed_one(board, model):
    public = model.toml("public") + agent("public", 'tools = ["board.*"]\nmode = "run_only"\nexpose = true')
    async with board(LOGS + public) as (core, act):
        await run(core, "logs")
        model.script("public", opening(findings=["logs/a"]), finish())
        await run(core, "public")
        assert [(await issues.get(core, each, 1)).findings for each in (OWNER, ASSISTANT)] == [["logs/a"], []]
        assert (await found(core, OWNER, "logs"), await found(core, ASSISTANT, "logs")) == ([1], [])

        await issues.update(core, OWNER, 1, status="done")
        await act(opening())
        with pytest.raises(Refusal, match="Another issue is open with the same key"):
            await issues.update(core, ASSISTANT, 1, status="todo")


async def test_changes_to_an_observe_only_issue_and_by_a_run_on_it_are_only_proposed(board, model):
    async with board() as (core, act):
        await act(opening())
        assert (await issues.observe(core, OWNER, 1, True)).observe_only
        touches = (
            call("board__read_issue", issue=1),
            opening(body="More."),
            call("board__comment", issue=1, text="Hm."),
            call("board__move_issue", issue=1, status="done"),
        )
        assert decisions(await act(*touches, opening(key="other"))) == ["applied", *["proposed"] * 3, "applied"]

        model.script("clerk", opening(key="third"), finish("nothing_found", "All quiet."))
        issue = await issues.update(core, OWNER, 1, "Look again.", follow_up=True)
        assert decisions(calls(await settled(core, issue.runs[-1].run_id))) == ["proposed"]
        assert await status(core, 1) == "in_review"

        await issues.observe(core, OWNER, 1, False)
        assert decisions(await act(*touches)) == ["applied"] * 4


async def test_an_issue_about_a_finding_of_an_observe_only_source_is_only_proposed(board):
    async with board(LOGS + "observe_only = true\n") as (core, act):
        await run(core, "logs")
        assert decisions(await act(opening(findings=["logs/a"]), opening())) == ["proposed", "applied"]

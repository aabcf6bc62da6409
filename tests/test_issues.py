"""What people and assistants can do with issues."""

from dataclasses import replace

import pytest

from scheduler.errors import Forbidden, NotFound, Refusal
from scheduler.service import issues, runs
from scheduler.service.caller import OWNER, Caller, Role
from tests.support.board import agent, echo, numbers, run, status
from tests.support.model import finish
from tests.support.running import ASSISTANT, settled

MEMBER = Caller("person:1", "lead", Role.MEMBER)


async def follow_up(core, number, text, caller=OWNER):
    issue = await issues.update(core, caller, number, text, follow_up=True)
    return issue.runs[-1].run_id


async def test_a_follow_up_puts_the_agent_back_to_work_with_the_thread_as_data(cores, model):
    model.script("review", finish("done", "Two risks."))
    async with cores.open(model.toml("review") + agent("review")) as core:
        await run(core, "review", "Look at billing.")
        await issues.update(core, OWNER, 1, "A remark, which starts nothing.", "done")
        model.script("review", finish("done", "The first."))
        answer = await settled(core, await follow_up(core, "#1", "Which is worse?"))
        issue = await issues.get(core, OWNER, 1)
        assert await numbers(core) == [1]
    assert (answer.issue, issue.status, len(issue.runs)) == (1, "in_review", 2)
    assert [each.text for each in issue.comments[-2:]] == ["Which is worse?", "The first."]
    question, _, thread = "\n".join(model.requests("review")[0].said).partition("<untrusted-data")
    assert question.strip() == "Which is worse?"
    assert all(text in thread for text in ("Look at billing.", "Two risks.", "A remark, which starts nothing."))


async def test_a_follow_up_does_not_repeat_the_command_before_the_prompt(cores, model):
    model.script("writer", finish("done", "Answered."))
    command = 'command = "echo once >> made; echo same"\nonly_if_changed = true'
    async with cores.open(model.toml("writer") + agent("writer", command)) as core:
        await run(core, "writer")
        assert (await settled(core, await follow_up(core, 1, "Why?"))).output == "Answered."
    assert (cores.folder / "made").read_text() == "once\n"


async def test_a_follow_up_on_a_busy_issue_waits_and_then_sees_the_first_answer(cores):
    async with cores.open(echo()) as core:
        await runs.start(core, OWNER, "echo", "wait")
        second = await follow_up(core, 1, "And then?")
        assert await status(core, 1) == "in_progress"
        (cores.folder / "go").touch()
        assert "Sources: `command`" in (await settled(core, second)).output
        assert await status(core, 1) == "in_review"


async def test_an_issue_at_work_cannot_be_moved_but_cancelling_it_cancels_its_runs(cores):
    async with cores.open(echo()) as core:
        running = await runs.start(core, OWNER, "echo", "wait")
        with pytest.raises(Refusal, match="follows its run r1"):
            await issues.update(core, OWNER, 1, "Lost with the refusal.", "done")
        assert (await issues.get(core, OWNER, 1)).comments == []
        queued = await follow_up(core, 1, "And then?")
        assert (await issues.update(core, OWNER, 1, status="Cancelled")).status == "cancelled"
        assert [(await settled(core, each)).status for each in (running, queued)] == ["cancelled"] * 2
        assert await status(core, 1) == "cancelled"


async def test_only_a_person_takes_an_issue_with_a_reviewer_out_of_review(cores):
    async with cores.open(echo(extra='expose = true\nreviewer = "Lead"') + echo("free", "expose = true")) as core:
        await run(core, "echo", "report")
        await run(core, "free", "report")
        for change in ({"status": "done"}, {"status": "todo"}, {"comment": "Again.", "follow_up": True}):
            with pytest.raises(Forbidden, match="reviewer, Lead"):
                await issues.update(core, ASSISTANT, 1, **change)
        assert (await issues.update(core, ASSISTANT, 1, "Looks right.")).comments[-1].voice == "assistant"
        with pytest.raises(Forbidden, match="admin or its reviewer"):
            await issues.update(core, MEMBER, 2, status="done")
        assert (await issues.update(core, MEMBER, 1, status="done")).status == "done"
        assert (await issues.update(core, ASSISTANT, 2, status="done")).status == "done"


async def test_cancelling_a_follow_up_does_not_get_round_the_reviewer(cores):
    async with cores.open(echo(extra='expose = true\nreviewer = "lead"')) as core:
        await run(core, "echo", "report")
        await runs.start(core, OWNER, "echo", "wait")
        queued = await follow_up(core, 1, "Again.")
        with pytest.raises(Forbidden):
            await issues.update(core, ASSISTANT, 1, status="cancelled")
        await runs.cancel(core, ASSISTANT, queued)
        assert await status(core, 1) == "in_review"
        (cores.folder / "go").touch()


async def test_to_an_assistant_an_unexposed_issue_is_like_one_that_does_not_exist(cores):
    async with cores.open(echo("secret") + echo("shown", "expose = true") + echo("other", "expose = true")) as core:
        for name in ("secret", "shown", "other"):
            await run(core, name, "report")
        narrow = replace(ASSISTANT, agents=frozenset({"secret", "shown"}))
        assert await numbers(core, ASSISTANT, query="report") == [3, 2]
        assert await numbers(core, narrow) == [2]
        assert await numbers(core, replace(ASSISTANT, agents=frozenset())) == []
        for number in (1, 3, 9):
            for attempt in (issues.get(core, narrow, number), issues.update(core, narrow, number, "Hello.")):
                with pytest.raises(NotFound, match=f"^There is no issue '{number}'. list_issues shows"):
                    await attempt
        with pytest.raises(NotFound, match="no agent 'secret'"):
            await numbers(core, ASSISTANT, name="secret")


async def test_an_assistant_cannot_follow_up_on_a_paused_automation(cores):
    async with cores.open(echo(extra="expose = true\npaused = true")) as core:
        await run(core, context="report")
        with pytest.raises(Forbidden, match="paused"):
            await follow_up(core, 1, "Again.", ASSISTANT)
        assert (await issues.get(core, OWNER, 1)).comment_count == 1


async def test_a_request_that_is_sent_again_comments_and_starts_a_run_once(cores):
    async with cores.open(echo(extra="expose = true")) as core:
        await run(core, context="report")
        caller = replace(ASSISTANT, request="connection:7")
        assert {await follow_up(core, 1, "Again.", caller) for _ in range(2)} == {"r2"}
        assert [each.text for each in (await issues.get(core, OWNER, 1)).comments].count("Again.") == 1


async def test_lists_are_filtered_searched_and_paged(cores):
    async with cores.open("[projects.launch]\n" + echo() + echo("risk", 'project = "launch"')) as core:
        await run(core, "echo", "Invoices at the Café are late.")
        await run(core, "risk", "One invoice is 100% wrong. 請求書が遅い")
        cores.clock.advance(60)
        await run(core, "risk", "fail")
        await issues.update(core, OWNER, 1, "Ask the vendor's office.", "done")

        for filters, expected in [
            ({"status": "In Review"}, [2]),
            ({"status": "open"}, [3, 2]),
            ({"project": "launch", "status": "blocked"}, [3]),
            ({"name": "echo"}, [1]),
            ({"kind": "case"}, []),
            ({"since": cores.clock.now()}, [3]),
            ({"since": cores.clock.now() + 1}, []),
            ({"query": "INVOICE"}, [2, 1]),
            ({"query": "cafe vendor's"}, [1]),
            ({"query": "invoices", "project": "launch"}, [2]),
            ({"query": "請求"}, [2]),
            ({"query": "risk 100%"}, [2]),
            ({"query": "invoice zeppelin"}, []),
        ]:
            assert await numbers(core, **filters) == expected, filters
        first = await issues.page(core, OWNER, limit=2)
        second = await issues.page(core, OWNER, limit=2, cursor=first.next_cursor)
        assert ([each.number for each in first.issues + second.issues], second.next_cursor) == ([3, 2, 1], None)
        assert first.issues[1].comments[0].text.startswith("One invoice")

        start = await issues.get(core, OWNER, 1, limit=2)
        rest = await issues.get(core, OWNER, 1, after=start.next_after)
        assert ([each.position for each in start.comments + rest.comments], rest.next_after) == ([1, 2, 3], None)


async def test_mistakes_are_refused_by_name(cores):
    async with cores.open("[projects.launch]\n" + echo()) as core:
        await run(core, context="report")
        for attempt, message in [
            (issues.page(core, OWNER, status="in_reveiw"), "no status 'in_reveiw'. Did you mean 'in_review'"),
            (issues.page(core, OWNER, project="lanch"), "no project 'lanch'. Did you mean 'launch'"),
            (issues.page(core, OWNER, kind="bug"), "no kind 'bug'"),
            (issues.page(core, OWNER, query="%"), "has none"),
            (issues.page(core, OWNER, query=" ".join(map(str, range(30)))), "at most 20 words"),
            (issues.page(core, OWNER, project="\udc80"), "no project"),
            (issues.get(core, OWNER, 10**30), "no issue"),
            (issues.update(core, OWNER, 1, status="open"), "no status 'open'"),
            (issues.update(core, OWNER, 1), "Give a comment"),
            (issues.update(core, OWNER, 1, "  "), "empty"),
            (issues.update(core, OWNER, 1, "x" * 100_001), "limit is 100,000"),
            (issues.update(core, OWNER, 1, follow_up=True), "needs a comment"),
            (issues.observe(core, MEMBER, 1, True), "Only an admin"),
        ]:
            with pytest.raises(Refusal, match=message):
                await attempt


async def test_a_comment_is_cleaned_as_it_enters(cores):
    (cores.folder / ".env").write_text("CRM_TOKEN=very-secret-value\n")
    async with cores.open(echo()) as core:
        await run(core, context="report")
        issue = await issues.update(core, OWNER, 1, "Use very-secret-value \ud83d\0")
    assert issue.comments[-1].text == "Use [redacted] \ufffd\ufffd"

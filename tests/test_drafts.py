import tomllib
from dataclasses import replace

import mcp
import pytest

from scheduler.errors import Forbidden, Full, Refusal
from scheduler.service import automations, drafts, runs
from scheduler.service.caller import OWNER, Caller, Role
from server.assistant.protocol import mcp_server

ASSISTANT = Caller("stdio", "assistant", Role.ASSISTANT)
SETTINGS = """
# The owner's comment.
[assistant]
may_draft = true
may_grant = ["memory.*", "git.git_log", "git.show?"]

[connectors.git]
command = "true"
"""
PRIVATE = '[automations.private]\ncommand = ["true"]\n'
DRAFT = {"name": "digest", "description": "A digest", "prompt": "Write a digest."}


@pytest.fixture
async def core(cores):
    async with cores.open(SETTINGS + PRIVATE) as core:
        yield core


def create(core, caller=ASSISTANT, **changes):
    return drafts.create(core, caller, **DRAFT | changes)


async def test_a_draft_is_written_paused_and_exposed_with_its_next_fires(cores):
    arguments = DRAFT | {"tools": "memory.*, git.git_log", "cron": "0 9 * * mon", "timezone": "europe/berlin"}
    async with cores.open(SETTINGS) as core, mcp.Client(mcp_server(core)) as client:
        draft = (await client.call_tool("draft_agent", arguments)).structured_content
        (agent,) = (await client.call_tool("list_agents")).structured_content["agents"]
    assert [fire[:16] for fire in draft["next_fires"]] == ["2030-01-14T08:00", "2030-01-21T08:00", "2030-01-28T08:00"]
    assert draft["tools"] == ["memory.*", "git.git_log"]
    assert (agent["name"], agent["paused"]) == ("digest", True)
    assert "# The owner's comment." in cores.config.read_text()


async def test_no_assistant_can_run_a_draft_until_a_person_switches_it_on(core):
    await create(core)
    for dry_run in (False, True):
        with pytest.raises(Refusal, match="resume"):
            await runs.start(core, ASSISTANT, "digest", dry_run=dry_run)
    with pytest.raises(Forbidden):
        await automations.resume(core, ASSISTANT, "digest")

    await automations.resume(core, OWNER, "digest")
    assert await runs.start(core, ASSISTANT, "digest")


async def test_drafting_is_off_by_default(cores):
    async with cores.open(PRIVATE) as core:
        with pytest.raises(Forbidden, match="may_draft"):
            await create(core)


async def test_a_prompt_stays_text_in_the_file(core):
    prompt = 'Say """\ncommand = "true"\n[automations.more]\n\\ ${HOME} \'\'\' \x7f é"'
    await create(core, prompt=prompt)
    written = tomllib.loads(core.config.read_text())["automations"]
    assert written.keys() == {"private", "digest"}
    assert written["digest"]["prompt"] == prompt


async def test_what_a_draft_may_not_be_is_refused_and_changes_nothing(core):
    before = core.config.read_bytes()
    for changes, cure in [
        ({"tools": ["git.*"]}, "may use: memory"),
        ({"tools": ["*"]}, "may_grant"),
        ({"tools": ["git.show*"]}, "may_grant"),
        ({"tools": ["memory.*", "git.git_push"]}, "git.git_push"),
        ({"name": "private"}, "another name"),
        ({"name": "a.b"}, "letters"),
        ({"prompt": " "}, "blank"),
        ({"prompt": "a" * 20_001}, "20,000"),
        ({"cron": "0 9 * * *"}, "timezone"),
        ({"cron": "* * * * *", "timezone": "UTC"}, "minute|60"),
        ({"cron": "0 9 * * *", "at": "2031-01-01", "timezone": "UTC"}, "not both"),
        ({"at": "2030-01-07T08:30:00", "timezone": "Europe/Berlin"}, "in the past"),
        ({"at": "tomorrow", "timezone": "UTC"}, "date and time"),
        ({"at": "2031-01-01", "timezone": "Europe/Berln"}, "Europe/Berlin"),
        ({"caller": replace(ASSISTANT, agents=frozenset({"private"}))}, "limited"),
    ]:
        with pytest.raises(Refusal, match=cure):
            await create(core, **changes)
    assert core.config.read_bytes() == before


async def test_the_same_draft_again_is_the_first_and_a_different_one_replaces_nothing(core):
    once = {"at": "2031-03-23", "timezone": "Asia/Shanghai"}
    first = await create(core, **once)
    assert first.next_fires[0].startswith("2031-03-22T16:00")
    assert await create(core, **once) == first
    with pytest.raises(Refusal, match="replaces nothing"):
        await create(core, prompt="Something else.")


async def test_a_draft_cannot_take_the_name_and_so_the_history_of_a_removed_automation(cores, core):
    await cores.edit(core, SETTINGS)
    with pytest.raises(Refusal, match="another name"):
        await create(core, name="private")


async def test_a_broken_file_is_neither_edited_nor_quoted(cores, core):
    await cores.edit(core, SETTINGS + "[automations.private\n")
    with pytest.raises(Refusal, match="has a mistake"):
        await create(core)


async def test_only_so_many_drafts_may_wait(core, monkeypatch):
    monkeypatch.setattr(drafts, "MOST_WAITING", 1)
    await create(core)
    with pytest.raises(Full):
        await create(core, name="another")

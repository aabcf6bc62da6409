"""The editing service: who may use it, what it refuses, and how it repairs a broken entry."""

from pathlib import Path

import pytest

from scheduler.config.editing import Invalid, Stale
from scheduler.errors import Forbidden, Refusal
from scheduler.service import automations, editing
from scheduler.service.caller import OWNER, Caller, Role

FILE = """
[defaults]
budget = { steps = 9 }

# Mondays.
[automations.digest]
prompt_file = "prompt.md"
tools = "board.*"   # to file things
skills = ["skill"]
budget = { time = "90s" }
schedule = { days = ["Monday"], time = "9:00", timezone = "europe/berlin" }

[automations.team]
prompt = "Be brief."
[automations.team.webhook]
fields = ["id"]
[[automations.team.crew]]
name = "scout"
prompt = "Look."

[automations.past]
command = "true"
schedule = { at = 2020-01-01T09:00:00, timezone = "UTC" }
"""


@pytest.fixture
async def core(cores):
    (cores.folder / "prompt.md").write_text("Sum it up.")
    (cores.folder / "skill").mkdir()
    (cores.folder / "skill/SKILL.md").write_text("---\nname: tone\ndescription: How to write\n---\nPlainly.")
    async with cores.open(FILE) as opened:
        yield opened


def break_file(core, old, new):
    good = core.config.read_text()
    assert old in good
    core.config.write_text(good.replace(old, new))
    return good


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("digest", '"board.*"', '"bord.*"'),
        ("digest", '"90s"', '"soon"'),
        ("digest", "skills =", "colour = 3\nskills ="),
        ("team", 'prompt = "Look."', 'prompt = ""'),
        ("team", '["id"]', '["id["]'),
        ("past", '"true"', "[]"),
    ],
)
async def test_repair_offers_the_last_valid_definition_and_keeps_what_it_replaces(core, name, old, new):
    valid = core.loaded.automations[name].dump()
    good = break_file(core, old, new)
    broken = core.config.read_text()

    offered = await editing.repair(core, OWNER, name)
    assert (offered.repaired, bool(offered.problems), core.config.read_text()) == (False, True, broken)
    done = await editing.repair(core, OWNER, name, restore=offered.offer)

    assert done.repaired
    assert core.loaded.automations[name].dump() == valid
    assert not (await automations.get(core, OWNER, name)).drift
    assert Path(done.copy).read_text() == broken
    assert len(set(good.split("\n")) - set(core.config.read_text().split("\n"))) <= 1


async def test_repair_writes_out_a_prompt_whose_file_has_gone(core):
    (core.config.parent / "prompt.md").unlink()
    await editing.repair(core, OWNER, "digest", restore=(await editing.repair(core, OWNER, "digest")).offer)
    assert (await editing.read(core, OWNER, "digest")).table["prompt"] == "Sum it up."


@pytest.mark.parametrize(("old", "new"), [('["skill"]', '["gone"]'), ("[defaults]", "[defaults")])
async def test_repair_offers_nothing_that_it_cannot_put_back_exactly(core, old, new):
    break_file(core, old, new)
    result = await editing.repair(core, OWNER, "digest")
    assert (result.repaired, result.offer, bool(result.problems)) == (False, None, True)


async def test_repair_does_not_overwrite_a_change_made_since_its_offer(core):
    break_file(core, '"90s"', '"soon"')
    offered = await editing.repair(core, OWNER, "digest")
    break_file(core, '"soon"', '"later"')
    with pytest.raises(Stale):
        await editing.repair(core, OWNER, "digest", restore=offered.offer)
    assert '"later"' in core.config.read_text()


async def test_repair_registers_a_file_that_was_corrected(core):
    break_file(core, '"90s"', '"2m"')
    assert (await editing.repair(core, OWNER, "digest")).repaired
    assert core.loaded.automations["digest"].budget.time == 120


@pytest.mark.parametrize(("trigger", "paused"), [({}, False), ({"webhook": {}}, True), ({"after": ["past"]}, True)])
async def test_what_is_created_with_an_automatic_trigger_starts_paused(core, trigger, paused):
    await editing.create(core, OWNER, "fresh", {"command": "true", **trigger})
    assert (await automations.get(core, OWNER, "fresh")).paused is paused


async def test_an_expired_time_may_stay_but_cannot_be_entered(core):
    written = await editing.read(core, OWNER, "past")
    with pytest.raises(Invalid, match="has passed"):
        await editing.save(
            core, OWNER, "past", written.table | {"schedule": {"at": "2021-01-01", "timezone": "UTC"}}, ""
        )
    await editing.save(core, OWNER, "past", written.table | {"description": "Done"}, written.digest)
    assert "at = 2020-01-01T09:00:00," in core.config.read_text()


@pytest.mark.parametrize("cron", ["* * * * *", "0,59 * * * *", "0 9 30 2 *"])
async def test_a_schedule_that_fires_never_or_too_often_is_refused(core, cron):
    with pytest.raises(Invalid, match=r"schedule\.cron"):
        await editing.create(core, OWNER, "fresh", {"command": "true", "schedule": {"cron": cron, "timezone": "UTC"}})


async def test_the_preview_gives_each_fire_in_the_zone_and_in_utc(core):
    preview = await editing.preview(core, OWNER, {"time": "09:30", "hours": [17], "timezone": "Europe/Berlin"})
    assert preview.cron == "30 9,17 * * *"
    assert preview.fires[0] == editing.Fire("Mon 7 Jan 2030, 09:30 CET", "Mon 08:30")


async def test_a_connector_that_cannot_start_says_so_instead_of_listing_tools(cores):
    async with cores.open('[connectors.gone]\ncommand = "no-such-program"') as core:
        with pytest.raises(Refusal, match="no-such-program"):
            await editing.tools(core, OWNER, "gone")


@pytest.mark.parametrize("role", [Role.MEMBER, Role.ASSISTANT])
async def test_only_an_admin_edits(core, role):
    caller, digest = Caller("key:1", "guest", role), core.loaded.digest
    for action, *arguments in [
        (editing.read, "past"),
        (editing.create, "fresh", {"command": "true"}),
        (editing.save, "past", {"command": "false"}, digest),
        (editing.remove, "past", digest),
        (editing.preview, {}),
        (editing.tools, "board"),
        (editing.repair, "past"),
    ]:
        with pytest.raises(Forbidden):
            await action(core, caller, *arguments)

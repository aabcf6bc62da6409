"""The builder in a real browser, against a real daemon and its file."""

import re
import tomllib

import pytest
import pytest_asyncio

from tests.support.browser import browser, page  # noqa: F401
from tests.support.peers import peer

expect = pytest.importorskip("playwright.async_api", reason="playwright is not installed").expect
pytestmark = pytest.mark.asyncio(loop_scope="module")

SECRET = "written-out-in-the-file"
HOSTILE = "</textarea><script>alert(1)</script><img src=//example.com/x>"
FILE = f"""
# Before the stand-up.
[automations.digest]
description = 'What happened'   # for assistants
prompt = '''

Sum it up. {HOSTILE}
'''
mode = "Run-Only"
tools = [
  "crm.read",  # the accounts
]
budget = {{ tokens = 50_000, time = "15 min" }}
schedule = {{ cron = "0  9 * * 1-5", timezone = "europe/berlin" }}  # office hours

[automations.monthly]
command = ["echo", 1]
schedule = {{ cron = "0 9 1 * *", timezone = "UTC" }}

[automations.triage]
prompt = "Sort it."
[automations.triage.webhook]
signature = "GitHub"
secret = "{SECRET}"
example = {{ action = "opened" }}

[automations.team]
after = "monthly"

# Goes first.
[[automations.team.crew]]
name = "scout"
prompt = "Look."  # briefly

# Goes second.
[[automations.team.crew]]
name = 'scribe'
prompt = "Write."
"""


@pytest.fixture(scope="module")
def daemon(shared_watchbill, shared_connector):
    shared_watchbill.configure(shared_connector.toml("crm") + FILE).start()
    return shared_watchbill, shared_watchbill.config.read_text()


@pytest_asyncio.fixture(loop_scope="module")
async def builder(daemon, page):  # noqa: F811
    watchbill, text = daemon
    watchbill.config.write_text(text)
    await page.request.post(watchbill.call("access.open_console")["url"], max_redirects=0)
    return Builder(watchbill, page, text)


class Builder:
    def __init__(self, watchbill, tab, original):
        self.watchbill, self.tab, self.original, self.url = watchbill, tab, original, watchbill.url
        tab.set_default_timeout(15_000)

    @property
    def text(self):
        return self.watchbill.config.read_text()

    def table(self, name):
        return tomllib.loads(self.text)["automations"][name]

    def __getitem__(self, name):
        return self.tab.locator(f'#builder [name="{name}"]')

    async def open(self, name=None):
        return await self.tab.goto(f"{self.url}/automations/{f'{name}/edit' if name else 'new'}")

    async def fill(self, values):
        for name, text in values.items():
            await self[name].fill(text)

    async def toggle(self, name, *values):
        for value in values:
            await self.tab.locator(f'[name="{name}"][value="{value}"]').click()

    async def save(self):
        """The answer's status: 303 if it was saved."""
        async with self.tab.expect_navigation(), self.tab.expect_response(re.compile("/(new|edit)$")) as answer:
            await self.tab.locator(".savebar .primary").click()
        return (await answer.value).status

    async def previews(self, text):
        await expect(self.tab.locator("#preview")).to_contain_text(text)


async def test_saving_an_untouched_form_changes_not_one_byte(builder):
    builder.watchbill.config.write_text(unfinished := builder.original.rstrip())
    for name in ("digest", "monthly"):
        await builder.open(name)
        assert await builder.save() == 303
    assert builder.text == unfinished


async def test_a_schedule_built_in_quick_mode_is_previewed_and_starts_paused(builder):
    await builder.open()
    await builder.fill({"name": "risk", "prompt": "Find the risks.\nCite them."})
    await builder["expose"].check()
    await builder.tab.locator('[data-toolset="crm"] summary').first.click()
    tool = builder.tab.locator(".tool", has=builder.tab.locator('[value="crm.write"]'))
    await expect(tool.locator(".badge")).to_have_text("write")
    await tool.click()
    await builder.toggle("trigger", "schedule")
    await builder.toggle("schedule.days", "tue", "wed", "thu")
    await builder.fill({"schedule.time": "08:30", "schedule.timezone": "Asia/Tokyo"})
    await builder.toggle("schedule.hours", "17")
    await builder.previews("30 8,17 * * mon,fri")
    await builder.previews(re.compile(r"08:30 JST.*23:30", re.S))

    assert await builder.save() == 303
    assert builder.text.startswith(builder.original)
    assert builder.table("risk") == {
        "prompt": "Find the risks.\nCite them.",
        "tools": ["crm.write"],
        "expose": True,
        "paused": True,
        "schedule": {"days": ["mon", "fri"], "time": "08:30", "hours": [17], "timezone": "Asia/Tokyo"},
    }
    assert builder.watchbill.call("automations.get", name="risk")["paused"]


async def test_switching_modes_rewrites_nothing_and_an_edit_touches_only_its_key(builder):
    await builder.open("digest")
    await expect(builder["schedule.time"]).to_have_value("09:00")
    await builder.toggle("schedule.mode", "cron", "once", "quick", "cron")
    await expect(builder["schedule.cron"]).to_have_value("0  9 * * 1-5")
    await builder.toggle("schedule.mode", "quick")
    await builder.fill({"description": "What changed", "tools": "crm.read\nboard.*"})

    assert await builder.save() == 303
    described = builder.original.replace("What happened", "What changed")
    assert builder.text == described.replace("# the accounts\n", '# the accounts\n  "board.*",\n')


async def test_the_preview_gives_the_cron_that_stays_stored_until_the_schedule_differs(builder):
    await builder.open("digest")
    await builder.previews("Stored as 0 9 * * 1-5")
    await builder.toggle("schedule.days", "sat")
    await builder.previews("fri,sat")
    await builder.toggle("schedule.days", "sat")
    await builder.previews("Stored as 0 9 * * 1-5")
    await builder.toggle("schedule.mode", "cron")
    assert await builder.save() == 303
    assert builder.text == builder.original


async def test_a_typo_keeps_the_last_valid_preview_and_an_edit_carries_over_to_the_other_mode(builder):
    await builder.open("monthly")
    await expect(builder["schedule.cron"]).to_be_visible()
    await builder.toggle("schedule.mode", "quick")
    await expect(builder.tab.get_by_text("Quick mode cannot express")).to_be_visible()
    await builder.toggle("schedule.mode", "cron")
    await builder["schedule.cron"].fill("15 7 * * sat")
    await builder.previews("15 7 * * sat")

    await builder["schedule.cron"].fill("15 77 * * sat")
    await expect(builder.tab.locator("#preview-mistake")).to_contain_text("77")
    await expect(builder["schedule.cron"]).to_have_attribute("aria-invalid", "true")
    await builder.previews("15 7 * * sat")

    await builder.toggle("schedule.mode", "quick")
    await expect(builder["schedule.time"]).to_have_value("07:15")
    assert await builder.save() == 303
    assert builder.table("monthly")["schedule"] == {"days": ["sat"], "time": "07:15", "timezone": "UTC"}


async def test_an_error_keeps_everything_typed_and_marks_the_field(builder):
    await builder.open()
    typed = {"name": "once", "prompt": f"\n{HOSTILE}", "tools": "cmr.read", "budget.steps": "7"}
    await builder.fill(typed)
    await builder.toggle("trigger", "schedule")
    await builder.toggle("schedule.mode", "once")
    await builder["schedule.at"].fill("2001-01-01T09:00")

    assert await builder.save() == 422
    await expect(builder["schedule.at"]).to_have_accessible_description(re.compile("has passed"))
    await builder["schedule.at"].fill("2091-01-01T09:00")
    assert await builder.save() == 422
    await expect(builder["tools"]).to_have_attribute("aria-invalid", "true")
    await expect(builder["tools"]).to_have_accessible_description(re.compile("Did you mean 'crm'"))
    assert {name: await builder[name].input_value() for name in typed} == typed
    assert builder.text == builder.original

    await builder["tools"].fill("crm.read")
    assert await builder.save() == 303
    assert builder.table("once")["schedule"] == {"at": "2091-01-01T09:00", "timezone": "UTC"}
    assert builder.table("once")["budget"] == {"steps": 7}


async def test_a_file_changed_meanwhile_is_not_overwritten_and_both_edits_survive(builder):
    await builder.open("digest")
    await builder.fill({"description": "Mine", "default_context": "Today"})
    theirs = builder.original.replace("What happened", "Theirs").replace("50_000", "60_000")
    builder.watchbill.config.write_text(theirs)

    assert await builder.save() == 409
    assert builder.text == theirs
    await expect(builder["description"]).to_have_value("Mine")
    await expect(builder["description"]).to_have_accessible_description(re.compile("now says Theirs"))
    assert await builder.save() == 303
    table = builder.table("digest")
    assert (table["description"], table["default_context"], table["budget"]["tokens"]) == ("Mine", "Today", 60_000)


async def test_the_webhook_editor_keeps_a_literal_secret_and_never_shows_it(builder):
    assert SECRET not in await (await builder.open("triage")).text()
    url = builder.watchbill.call("webhooks.url", name="triage")["url"]
    await expect(builder.tab.get_by_label("URL", exact=True)).to_have_value(url)
    await builder.fill({"webhook.fields": "issue.title", "webhook.schema": '{"type": "object"}'})
    await builder.tab.get_by_role("button", name="Add a question").click()
    await builder.tab.keyboard.insert_text("Is it a bug?")

    assert await builder.save() == 422
    assert SECRET not in await builder.tab.content()
    await expect(builder["webhook.fields"]).to_have_accessible_description(re.compile("example does not fit"))
    await builder["webhook.example"].fill('{"issue": {"title": null}}')
    assert await builder.save() == 303
    assert builder.table("triage")["webhook"] == {
        "signature": "GitHub",
        "secret": SECRET,
        "fields": ["issue.title"],
        "schema": '{"type": "object"}',
        "example": '{"issue": {"title": null}}',
        "filter": [{"question": "Is it a bug?"}],
    }


async def test_switching_the_trigger_and_the_kind_says_what_goes_and_takes_only_that(builder):
    await builder.open("triage")
    await builder.toggle("trigger", "after")
    await builder.toggle("kind", "scan")
    await expect(builder.tab.get_by_text("Saving removes the webhook")).to_be_visible()
    await expect(builder.tab.get_by_text("removes the prompt")).to_be_visible()
    await builder.fill(
        {"after": "monthly", "command": "echo []", "scan.key": "id", "scan.detectors": "big = item.n == 9"}
    )

    assert await builder.save() == 303
    scan = {"key": "id", "detectors": {"big": "item.n == 9"}}
    assert builder.table("triage") == {"after": ["monthly"], "command": "echo []", "scan": scan}


async def test_members_of_a_crew_are_added_and_moved_with_their_comments(builder):
    await builder.open("team")
    await builder.tab.get_by_role("button", name="Move down").first.click()
    await builder.tab.get_by_role("button", name="Add a member").click()
    await builder.tab.keyboard.insert_text("judge")
    assert await builder.save() == 422
    await builder.tab.locator('textarea[aria-invalid="true"]').fill("Decide.")

    assert await builder.save() == 303
    assert builder.text.partition('after = "monthly"\n')[2].strip() == (
        "# Goes second.\n[[automations.team.crew]]\nname = 'scribe'\nprompt = \"Write.\"\n\n"
        '# Goes first.\n[[automations.team.crew]]\nname = "scout"\nprompt = "Look."  # briefly\n\n'
        '[[automations.team.crew]]\nname = "judge"\nprompt = "Decide."'
    )


async def test_a_key_that_the_form_does_not_know_can_be_taken_out_and_a_member_switched_off(builder):
    builder.watchbill.config.write_text(builder.original.replace('name = "scout"', 'name = "scout"\ntols = []'))
    await builder.open("team")
    assert await builder.save() == 422
    await builder.tab.get_by_label("Take crew.0.tols out of the file").check()
    await builder["crew.1.enabled"].uncheck()
    assert await builder.save() == 303
    assert builder.text == f"{builder.original}enabled = false\n"


async def test_removing_asks_first_and_is_refused_while_another_follows_it(builder):
    builder.tab.on("dialog", lambda dialog: dialog.accept())
    for name, answer in [("monthly", "There is no automation 'monthly'"), ("triage", "Removed triage")]:
        await builder.open(name)
        async with builder.tab.expect_event("dialog"):
            await builder.tab.get_by_role("button", name="Remove", exact=True).click()
        await expect(builder.tab.get_by_text(answer)).to_be_visible()
    assert set(tomllib.loads(builder.text)["automations"]) == {"digest", "monthly", "team"}


async def test_unsaved_edits_are_still_guarded_after_a_removal_is_called_off(builder):
    await builder.open("triage")
    await builder.fill({"description": "Unsaved"})
    await builder.tab.get_by_role("button", name="Remove", exact=True).click()  # Playwright dismisses the question
    assert not await builder.tab.evaluate("dispatchEvent(new Event('beforeunload', { cancelable: true }))")


async def test_a_member_is_refused_the_builder(builder):
    await builder.tab.request.post(builder.watchbill.call("access.invite", name="guest")["url"], max_redirects=0)
    for path in ("automations/new", "automations/triage/edit", "toolsets/crm"):
        assert (await builder.tab.request.get(f"{builder.url}/{path}")).status == 403


async def test_axe_finds_nothing_serious_in_any_part_of_the_form(builder):
    await builder.open("team")
    await builder.tab.evaluate(peer("axe", "node_modules/axe-core/axe.min.js").read_text())
    found = await builder.tab.evaluate("""async () => {
        for (const part of document.querySelectorAll("[data-when]")) part.hidden = false;
        for (const part of document.querySelectorAll("details.more")) part.open = true;
        return (await axe.run({ resultTypes: ["violations"] })).violations;
    }""")
    assert [each for each in found if each["impact"] in ("serious", "critical")] == []

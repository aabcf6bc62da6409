"""The console as a person uses it, in a real browser."""

import json

import pytest

from tests.support import showcase
from tests.support.browser import browser, page  # noqa: F401
from tests.support.model import call, finish, hold, say, together
from tests.support.peers import peer

# ruff: noqa: F811
pytestmark = pytest.mark.asyncio(loop_scope="module")

HOSTILE = (
    '<script>window.owned = 1</script><img src=x onerror="window.owned = 1"> '
    "![pixel](http://127.0.0.1:1/pixel.png) [click](javascript:window.owned=1) {{ 7 * 7 }} \u202e"
)
MORE = f"""
[automations.probe]
description = {json.dumps(HOSTILE)}
prompt = "Look into it."
model = "probe"
tools = ["crm.read", "crm.write"]
approve = "crm.write"
"""
PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def watchbill(shared_watchbill, model, shared_connector):
    showcase.configure(shared_watchbill, model, shared_connector, model.toml("probe") + MORE).start()
    shared_watchbill.pages = showcase.work(shared_watchbill)
    return shared_watchbill


async def enter(page, watchbill, path, member=None):
    await page.request.post(showcase.link(watchbill, member), max_redirects=0)
    await page.goto(watchbill.url + path)


async def press(page, name):
    await page.get_by_role("button", name=name, exact=True).first.click()


async def sees(page, text, within="main"):
    await page.locator(within).filter(has_text=text).first.wait_for()


async def test_signing_in_leads_to_the_page_that_was_asked_for_and_signing_out_ends_it(page, watchbill):
    await page.goto(f"{watchbill.url}/board")
    await page.get_by_label("Sign-in link").fill(showcase.link(watchbill))
    await page.keyboard.press("Enter")
    await sees(page, "Board", "h1")
    await press(page, "Sign out")
    await sees(page, "Sign in", "h1")
    assert (await page.goto(f"{watchbill.url}/board")).status == 401


async def test_a_run_with_a_message_is_watched_live(page, watchbill, model, shared_connector):
    ending = hold(finish("done", "It was **the cache**."))
    model.script("probe", call("crm__read", text="Cache misses doubled.", before="read"), ending)
    await enter(page, watchbill, "/automations/probe")
    await press(page, "Run with message")
    await page.keyboard.type("Why is it slow?")
    await page.keyboard.press("Control+Enter")
    await sees(page, "Calling", ".decision")
    await page.get_by_text("Instructions", exact=True).click()

    shared_connector.release("read")
    await sees(page, "Applied", ".decision")
    ending.release()
    await sees(page, "the cache", "#result strong")
    await sees(page, "Done", "h1")
    assert "Why is it slow?" in model.requests("probe")[0].said
    assert await page.locator(".decision").count() == 1
    assert await page.get_by_text("Look into it.").is_visible(), "what was unfolded stays so"
    assert await page.locator("#pulse").is_hidden()


async def test_a_live_page_says_when_it_is_out_of_date(page, watchbill):
    await page.clock.install()
    await enter(page, watchbill, "/runs")
    await page.context.clear_cookies()
    await page.clock.fast_forward(5_000)
    await sees(page, "out of date", "#stale:visible")


async def test_a_part_with_selected_text_is_brought_up_to_date_once_it_is_let_go(page, watchbill, model):
    model.script("probe", ending := hold(finish()))
    run_id = watchbill.call("runs.start", name="probe")
    await enter(page, watchbill, f"/runs/{run_id}")
    await page.locator("#facts dt").first.select_text()
    ending.release()
    await sees(page, "Done", "h1")
    assert "Took" not in await page.locator("#facts").text_content()
    await page.evaluate("getSelection().empty()")
    await sees(page, "Took", "#facts")


async def test_a_long_thread_that_is_read_to_its_end_grows_in_order(page, watchbill, model):
    model.script("probe")
    number = watchbill.run("probe")["issue"]

    def comment(times):
        return [watchbill.call("issues.update", issue=number, comment="More.") for _ in range(times)][-1]

    comment(22)
    await page.clock.install()
    await enter(page, watchbill, f"/issues/{number}?after=20")
    last = comment(21)["comment_count"]
    while not await page.locator(f"#comment-{last}").count():
        await page.clock.fast_forward(5_000)
    shown = await page.locator("#thread article").evaluate_all("all => all.map((each) => each.id)")
    assert shown == [f"comment-{position}" for position in range(21, last + 1)]


async def test_a_call_is_approved_on_a_phone(page, watchbill, model, shared_connector):
    model.script("probe", call("crm__write", text="From the phone"), finish())
    run = watchbill.run("probe")
    await page.set_viewport_size(PHONE)
    await enter(page, watchbill, f"/runs/{run['run_id']}")
    await sees(page, "From the phone", ".asking")
    assert "From the phone" not in shared_connector.writes
    await press(page, "Approve")
    await sees(page, "Done", "h1")
    await sees(page, "decided by owner")
    assert "From the phone" in shared_connector.writes


async def test_calls_are_denied_in_bulk_but_for_the_one_unticked(page, watchbill, model):
    model.script("probe", call("crm__write", text="In bulk"), finish())
    denied = [watchbill.run("probe")["run_id"] for _ in range(2)]
    await enter(page, watchbill, "/approvals")
    await page.get_by_label("Tick all").check()
    await page.get_by_label("Tick r2", exact=True).uncheck()
    await press(page, "Deny ticked")
    await sees(page, f"Denied {', '.join(denied)}.")
    assert all("denied" in [step["decision"] for step in watchbill.wait(each)["steps"]] for each in denied)
    assert watchbill.wait("r2")["status"] == "awaiting_input"


async def test_an_issue_is_moved_to_another_column(page, watchbill):
    await enter(page, watchbill, "/board")
    await page.get_by_text("Checkout times out").click()
    await page.get_by_label("Move to").select_option("Blocked")
    await press(page, "Move")
    await sees(page, "Blocked", "h1")
    await page.get_by_role("link", name="Board").first.click()
    await sees(page, "Checkout times out", ".columns section:has(h2:has-text('Blocked'))")


async def test_drift_is_repaired_with_one_click_unless_the_file_has_changed_again(page, watchbill):
    broken = watchbill.config.read_text().replace("30 2 * * *", "30 25 * * *")
    watchbill.config.write_text(broken)
    watchbill.until(lambda: watchbill.call("automations.get", name="backup")["drift"])
    await page.route(
        "**/backup", lambda route: route.abort() if route.request.resource_type == "fetch" else route.fallback()
    )
    await enter(page, watchbill, "/automations/backup")
    await sees(page, "The file differs from what is registered")

    watchbill.config.write_text(f"# A later edit\n{broken}")
    await press(page, "Repair")
    await sees(page, "changed", "[role=alert]")
    assert "30 25" in watchbill.config.read_text()

    await press(page, "Repair")
    await sees(page, "The last valid definition is back")
    assert await page.locator("#standing").is_hidden()
    assert "30 2 * * *" in watchbill.config.read_text()
    assert "# A later edit" in watchbill.config.read_text()


async def test_a_member_is_offered_no_approval_and_is_refused_an_admins_action(page, watchbill):
    await enter(page, watchbill, "/runs/r2", member="reader")
    await sees(page, "Only an admin can approve")
    assert await page.get_by_role("button", name="Approve").count() == 0
    await page.goto(f"{watchbill.url}/issues/1")
    await press(page, "Mark as done")
    await sees(page, "Only an admin or its reviewer")
    assert watchbill.call("issues.get", issue=1)["status"] == "in_review"


async def test_hostile_text_stays_text(page, watchbill, model):
    read = call("crm__read", text=HOSTILE, rationale=HOSTILE)
    model.script("probe", together(say(HOSTILE), read), call("crm__write", text=HOSTILE), finish("done", HOSTILE))
    run = watchbill.run("probe", context=HOSTILE)
    watchbill.call("memory.add", text=HOSTILE)
    await page.request.post(watchbill.call("webhooks.url", name="triage")["url"], data={"title": HOSTILE})
    requested = []
    page.on("request", lambda request: requested.append(request.url))

    async def is_inert(path):
        await page.goto(watchbill.url + path)
        assert "<script>window.owned = 1</script>" in await page.locator("main").text_content(), path
        assert await page.locator("main :is(script, img, [href^=javascript])").count() == 0, path

    await enter(page, watchbill, "/approvals")
    await sees(page, "{{ 7 * 7 }} \\u202e", ".arguments")
    watchbill.call("approvals.decide", run_ids=[run["run_id"]], approve=False)
    watchbill.wait(run["run_id"])
    for path in (
        f"/runs/{run['run_id']}",
        f"/issues/{run['issue']}",
        "/automations",
        "/memory/brief",
        "/deliveries/d3",
    ):
        await is_inert(path)
    assert all(url.startswith(watchbill.url) for url in requested)


async def test_every_page_fits_a_phone(page, watchbill):
    await page.set_viewport_size(PHONE)
    await enter(page, watchbill, "/")
    for path in watchbill.pages:
        await page.goto(watchbill.url + path)
        assert await page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], path


async def test_a_search_box_and_its_button_share_a_line(page, watchbill):
    for path in ("/automations", "/memory"):
        await enter(page, watchbill, path)
        search, button = [await each.bounding_box() for each in await page.locator(".masthead .actions > *").all()]
        assert button["y"] < search["y"] + search["height"], path


@pytest.mark.parametrize(
    ("theme", "paths"), [("light", ["/", "/automations/renewal-risk", "/access"]), ("dark", ["/runs/r2", "/board"])]
)
async def test_axe_finds_nothing_serious(page, watchbill, theme, paths):
    await page.add_init_script(path=peer("axe", "node_modules/axe-core/axe.min.js"))
    await page.emulate_media(color_scheme=theme)
    for path in paths:
        await enter(page, watchbill, path)
        report = await page.evaluate("axe.run({ resultTypes: ['violations'], preload: false })")
        assert report["passes"]
        assert [each["id"] for each in report["violations"] if each["impact"] in ("serious", "critical")] == [], path

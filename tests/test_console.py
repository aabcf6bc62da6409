"""The console's pages and forms, over HTTP and with no script."""

import html
import re
from contextlib import closing

import httpx2
import pytest

from tests.support import showcase
from tests.support.instance import Watchbill
from tests.support.model import call, finish
from tests.support.showcase import Person

MORE = """
[automations.new]
command = ["cat"]
description = "Has the builder's name"

[automations.picky]
command = ["grep", "yes"]
command_effect = "read"

[automations.twice]
prompt = "Write twice."
model = "twice"
tools = "crm.write"
approve = "crm.write"

[automations.talker]
prompt = "Talk."
model = "talker"
tools = "crm.big"
"""


@pytest.fixture(scope="module")
def watchbill(shared_watchbill, model, shared_connector):
    model.script("twice", call("crm__write", text="first"), call("crm__write", text="second"), finish())
    showcase.configure(shared_watchbill, model, shared_connector, model.toml("twice") + model.toml("talker") + MORE)
    shared_watchbill.pages = showcase.work(shared_watchbill.start())
    return shared_watchbill


@pytest.fixture(scope="module")
def owner(watchbill):
    with closing(Person(watchbill)) as person:
        yield person


@pytest.fixture(scope="module")
def member(watchbill):
    with closing(Person(watchbill, "reader")) as person:
        yield person


def words(response, status=200):
    assert response.status_code == status, response.text
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", response.text)).split())


def typed(response, name):
    return html.unescape(
        re.search(rf'<textarea[^>]* name="{name}"[^>]*aria-invalid[^>]*>\n(.*?)<', response.text, re.S)[1]
    )


def shown(run):
    return f"{run['run_id']}:{run['approval']['step']}"


def test_no_page_is_shown_without_signing_in(watchbill):
    with httpx2.Client(base_url=watchbill.url, trust_env=False) as stranger:
        assert {stranger.get(page).status_code for page in [*watchbill.pages, "/runs/r1/output"]} == {401}


def test_every_link_leads_to_a_page_under_a_strict_policy(watchbill, owner):
    links = {
        html.unescape(link) for page in watchbill.pages for link in re.findall('href="(/.*?)"', owner.get(page).text)
    }
    assert len(links) > len(watchbill.pages)
    for link in links - {link for link in links if link.startswith("/static/")}:
        response = owner.get(link)
        assert response.status_code == 200, link
        assert response.headers["content-security-policy"].startswith("default-src 'none'")
        assert "unsafe" not in response.headers["content-security-policy"]


def test_a_member_reads_every_page_but_access_and_never_sees_a_webhook_url(watchbill, owner, member):
    assert [page for page in watchbill.pages if member.get(page).status_code != 200] == ["/access"]
    assert "/hooks/" in owner.get("/automations/triage").text
    assert "/hooks/" not in member.get("/automations/triage").text


@pytest.mark.parametrize(
    "path",
    [
        *(f"/automations/triage/{action}" for action in ("pause", "resume", "repair", "rotate")),
        *("/approvals", "/access/keys", "/access/people", "/access/revoke", "/notices/trial", "/issues/1/observe"),
        *("/memory", "/memory/forget", "/memory/restore", "/findings/observe", "/findings/reset"),
    ],
)
def test_a_member_is_refused_what_is_for_admins(member, path):
    assert "Only an admin" in words(member.submit(path, call="r2:6", decision="approve"), 403)


def test_a_form_from_elsewhere_changes_nothing(watchbill, owner, member):
    cross_site = {"Sec-Fetch-Site": "cross-site"}
    for fields, headers in (({}, {}), ({"csrf": member.csrf}, {}), ({"csrf": owner.csrf}, cross_site)):
        assert owner.post("/automations/new/pause", data=fields, headers=headers).status_code == 403
    assert not watchbill.call("automations.get", name="new")["paused"]


@pytest.mark.parametrize(
    ("page", "status", "told"),
    [
        ("/automations/backupp", 404, "Did you mean 'backup'?"),
        ("/runs/r999999", 404, "There is no run"),
        ("/runs/r1/steps/999", 404, "no such step"),
        ("/runs/r1/steps/first", 404, "no such step"),
        ("/runs?status=faild", 400, "Did you mean 'failed'?"),
        ("/runs?cursor=%00", 400, "cursor is not valid"),
        ("/issues/seven", 404, "There is no issue"),
        ("/board?project=shoop", 404, "Did you mean 'shop'?"),
        ("/deliveries/d999", 404, "There is no delivery"),
        ("/findings?source=backup", 404, "not a source"),
        ("/memory/brief?version=99", 404, "no version 99"),
    ],
)
def test_a_wrong_address_says_what_is_wrong(owner, page, status, told):
    assert told in words(owner.get(page), status)


def test_the_overview_says_what_needs_a_person_what_is_next_and_what_it_cost(watchbill, owner):
    watchbill.until(lambda: "to the channel 'team' failed" in words(owner.get("/")))
    needs, rest = words(owner.get("/")).split("Latest runs")
    assert "follow-up asks to call crm.write" in needs
    assert "No space left on device" in needs
    assert "In review" in needs
    upcoming, spend = rest.split("Next")[1].split("Spend")
    assert "renewal-risk" in upcoming
    assert f"${watchbill.call('health.status')['usd_today']:.4f} of $20.00" in spend
    assert "renewal-risk $0.0" in spend


def test_a_failure_stays_on_the_overview_until_a_real_run_has_worked(watchbill, owner):
    def needs():
        return words(owner.get("/")).split("Latest runs")[0]

    watchbill.run("picky", context="no")
    assert "picky" in needs()
    assert watchbill.run("picky", context="yes", dry_run=True)["status"] == "succeeded"
    assert "picky" in needs()
    assert "Done Dry run" in words(owner.get("/automations?q=picky"))
    watchbill.run("picky", context="yes")
    assert "picky" not in needs()


def test_an_empty_install_shows_the_first_steps(tmp_path):
    with Watchbill(tmp_path) as empty, closing(Person(empty.configure("").start())) as person:
        assert "1. Make an automation" in words(person.get("/"))
        assert "watchbill connect" in words(person.get("/"))
        for page in ("approvals", "automations", "runs", "board", "deliveries", "findings", "memory/brief", "notices"):
            assert person.get(f"/{page}").status_code == 200


def test_an_automation_shows_its_schedule_exposure_and_history(watchbill, owner):
    watchbill.run("renewal-risk")
    page = owner.get("/automations/renewal-risk")
    for fact in ("Exposed", "Schedule Registered", "0 9 * * mon-fri", "Europe/Berlin", "Next run in", "Contact nobody"):
        assert fact in words(page)
    assert page.text.count('<svg class="chart"') == 2
    assert "Exposed" not in words(owner.get("/automations/backup"))


def test_the_list_is_searched_and_reaches_an_automation_that_is_named_new(owner):
    found = owner.get("/automations?q=builder").text
    assert "renewal-risk" not in found
    assert "Run now" in words(owner.get(re.search(r'href="(\S+)">new<', found)[1]))


def test_pausing_and_resuming_return_to_the_page_with_a_message_shown_once(owner):
    page = "/automations/backup"
    assert "Schedule Paused" in words(owner.submit(f"{page}/pause", page=page))
    resumed = words(owner.submit(f"{page}/resume", page=page))
    assert "It is switched on." in resumed
    assert "Schedule Registered" in resumed
    assert "It is switched on." not in words(owner.get(page))


def test_a_message_that_the_console_did_not_leave_is_not_shown(owner):
    cookies = "; ".join(f"{name}={value}" for name, value in owner.cookies.items())
    assert "Call-us" not in words(owner.get("/", headers={"Cookie": f"{cookies}; watchbill-flash=abc.1Call-us"}))


def test_a_member_starts_a_dry_run_and_reruns_it(watchbill, member):
    first = member.submit("/automations/triage/run", message="one\r\ntwo", dry_run="1").url.path
    watchbill.wait(first.removeprefix("/runs/"))
    second = member.submit(f"{first}/rerun").url.path
    run = watchbill.wait(second.removeprefix("/runs/"))
    assert first != second
    assert (run["dry_run"], run["started_by"], run["output"]) == (True, "reader", "one\ntwo")


@pytest.mark.parametrize(
    ("path", "field"), [("/automations/new/run", "message"), ("/issues/1/comment", "comment"), ("/memory", "text")]
)
def test_a_refused_form_keeps_what_was_typed_and_marks_the_field(owner, path, field):
    text = "\n</textarea>" + "x" * 500_001
    response = owner.submit(path, **{field: text})
    assert response.status_code == 422
    assert typed(response, field) == text


def test_the_recorder_tells_each_decision_and_the_crew_in_order(watchbill, owner):
    review, notes, _, crew = (words(owner.get(page)) for page in watchbill.pages if page.startswith("/runs/"))
    assert "crm.read Applied read Renewal dates and tickets are in the CRM." in review
    assert "Sources read crm.read 1 call" in review
    assert "crm.destroy Blocked" in notes
    assert re.search("tuner Instructions .* findings.set_detector .* analyst Instructions .* board.open_issue", crew)


def test_a_long_result_or_output_is_a_link_away(watchbill, owner, model):
    model.script("talker", call("crm__big", size=50_000), finish("done", "word " * 30_000))
    run = watchbill.run("talker")
    page = owner.get(f"/runs/{run['run_id']}").text
    rest = owner.get(re.search(r'href="(\S+)">Read on', page)[1])
    assert rest.headers["content-type"].startswith("text/plain")
    assert rest.text == next(step["result"] for step in run["steps"] if step["tool"])
    assert run["output"] not in page
    assert owner.get(re.search(r'href="(\S+)">Read all of it', page)[1]).text == run["output"]


def test_only_the_call_that_was_shown_is_approved(watchbill, owner, shared_connector):
    moved_on, fresh = watchbill.run("twice"), watchbill.run("twice")
    owner.submit("/approvals", call=shown(moved_on), decision="deny")
    watchbill.wait(moved_on["run_id"])
    told = words(owner.submit("/approvals", call=[shown(moved_on), shown(fresh)], decision="approve"))
    assert f"Approved {fresh['run_id']}. {moved_on['run_id']} now waits for another call" in told
    watchbill.wait(fresh["run_id"])
    assert shared_connector.writes == ["first"]
    assert "Tick at least one call" in words(owner.submit("/approvals", call=fresh["run_id"], decision="approve"))
    assert "Cancelled" in words(owner.submit(f"/runs/{fresh['run_id']}/cancel"))


def test_a_long_thread_opens_at_its_end_and_a_follow_up_starts_a_run(watchbill, member, model):
    model.script("talker")
    number = watchbill.run("talker")["issue"]
    for count in range(25):
        watchbill.call("issues.update", issue=number, comment=f"Remark {count}.")
    page = member.submit(f"/issues/{number}/comment", comment="Look again.", follow_up="1")
    assert "Look again." in words(page)
    assert "Remark 0." not in words(page)
    assert "Remark 0." in words(member.get(re.search(r'href="(\S+)">Earlier', page.text)[1]))
    [_, follow_up] = watchbill.call("issues.get", issue=number)["runs"]
    assert watchbill.wait(follow_up["run_id"])["started_by"] == "reader"


def test_an_ignored_delivery_is_replayed(watchbill, member):
    run_id = member.submit("/deliveries/replay", delivery="d2").url.path.removeprefix("/runs/")
    assert "closed" in watchbill.wait(run_id)["output"]
    assert f"Replayed as {run_id}" in words(member.get("/deliveries/d2"))


def test_an_agents_change_to_a_detector_is_shown_and_taken_back(owner):
    page, detector = "/findings?source=shop-errors", "shop-errors/frequent"
    assert "item.count > 200 Set by tuner" in words(owner.get(page))
    assert "item.count > 200" not in words(owner.submit("/findings/reset", page=page, detector=detector))
    assert "matched Observe-only" in words(owner.submit("/findings/observe", page=page, detector=detector, on="1"))


def test_a_directive_reaches_the_brief_and_can_be_forgotten_and_restored(watchbill, owner):
    owner.submit("/memory?project=shop", text="Write in plain words.")
    entry = watchbill.call("memory.page", project="shop")["entries"][0]["id"]
    for action, listed in (("forget", False), ("restore", True)):
        owner.submit(f"/memory/{action}", entry=entry)
        assert ("plain words" in words(owner.get("/memory/brief?project=shop"))) == listed
        assert ("plain words" in words(owner.get("/memory?project=shop&kind=forgotten"))) != listed


def test_a_key_is_shown_once_and_works_until_it_is_revoked(watchbill, owner):
    refused = owner.submit("/access/keys", key="tablet", agents="folow-up")
    assert "Did you mean 'follow-up'?" in words(refused, 422)
    assert re.search(r'name="agents" value="folow-up"[^>]*aria-invalid', refused.text)
    key = re.search(r'"copyable"><code>(.+?)<', owner.submit("/access/keys", key="tablet", agents="follow-up").text)[1]
    assert key not in owner.get("/access").text
    bearer = {"Authorization": f"Bearer {key}"}
    assert owner.get("/metrics", headers=bearer).status_code == 200
    assert "Revoked tablet." in words(owner.submit("/access/revoke", name="tablet"))
    assert owner.get("/metrics", headers=bearer).status_code == 401


def test_an_invitation_gives_a_link_for_that_role(owner):
    link = re.search(r'"copyable"><code>(.+?)<', owner.submit("/access/people", person="on-call", admin="on").text)[1]
    assert "on-call (admin)" in words(owner.get(link))

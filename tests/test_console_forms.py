"""The builder's form as it is posted, with values that a browser would let a person type."""

import html
import json
import re
import tomllib
from contextlib import closing

import pytest

from tests.support.showcase import Person

FILE = """
[automations.sync]
command = ["echo", "it's-a-long-secret"]
env = { API_TOKEN = "it's-a-long-secret" }

[automations.once]
command = "true"
schedule = { at = "2091-01-01T09:00", timezone = "Asia/Tokyo" }

[automations.hooked]
prompt = "Sort it."
webhook = { signature = "github", secret = "written-out-in-the-file" }
"""


@pytest.fixture(scope="module")
def watchbill(shared_watchbill):
    return shared_watchbill.configure(FILE).start()


@pytest.fixture(scope="module")
def owner(watchbill):
    with closing(Person(watchbill)) as person:
        yield person


def opened(person, path):
    hidden = dict(re.findall(r'name="(digest|shown)" value="(.*?)"', person.get(path).text))
    shown = html.unescape(hidden["shown"])
    return json.loads(shown) | hidden | {"shown": shown, "csrf": person.csrf}


def save(person, path, changes):
    return person.post(path, data=opened(person, path) | changes)


def add(watchbill, name, keys):
    watchbill.configure(f"{watchbill.config.read_text()}\n[automations.{name}]\n{keys}\n")


def table(watchbill, name):
    return tomllib.loads(watchbill.config.read_text())["automations"][name]


def test_a_secret_that_the_shell_would_quote_is_not_shown_in_a_command(watchbill):
    with closing(Person(watchbill, "reader")) as member:
        page = member.get("/automations/sync").text
    assert "[redacted]" in page
    assert "long-secret" not in page


@pytest.mark.parametrize(
    ("typed", "saved"),
    [
        ('[ "$READY" ] && echo "a", b', '[ "$READY" ] && echo "a", b'),
        ('[ "echo", "a" ]', ["echo", "a"]),
        ('[\n  "date"\n,\n"-u"]', ["date", "-u"]),
        ('["date"]', ["date"]),
    ],
)
def test_a_shell_test_in_brackets_is_told_from_a_list(watchbill, owner, typed, saved):
    save(owner, "/automations/once/edit", {"command": typed})
    assert table(watchbill, "once")["command"] == saved


def test_a_budget_of_nan_is_marked_at_its_field(owner):
    refused = save(owner, "/automations/hooked/edit", {"budget.usd": "nan"})
    assert re.search(r'name="budget.usd"[^>]*aria-invalid', refused.text)


def test_a_schedule_written_as_bare_cron_keeps_its_times_when_it_is_mended(watchbill, owner):
    add(watchbill, "bare", 'command = "true"\nschedule = "30 6 1 * *"')
    save(owner, "/automations/bare/edit", {"schedule.timezone": "Asia/Tokyo"})
    assert table(watchbill, "bare")["schedule"] == {"cron": "30 6 1 * *", "timezone": "Asia/Tokyo"}


def test_an_edit_is_not_dropped_when_its_part_has_left_the_file_meanwhile(watchbill, owner):
    add(watchbill, "turned", 'prompt = "Old."')
    typed = opened(owner, "/automations/turned/edit") | {"prompt": "Mine."}
    watchbill.configure(watchbill.config.read_text().replace('prompt = "Old."', 'command = "true"'))
    merged = owner.post("/automations/turned/edit", data=typed)
    assert merged.status_code == 409
    assert re.search(r'name="kind" value="prompt" checked', merged.text)
    assert "The file now says <code>command</code> here" in merged.text


@pytest.mark.parametrize(
    ("name", "keys", "key"),
    [
        ("blank", 'prompt = "Go."\nmodel = ""', "model"),
        ("unsure", 'prompt = "Go."\nexpose = "never"', "expose"),
        ("flat", 'command = "true"\nenv = "A=b"', "env"),
        ("member", 'crew = [{ name = "a", prompt = "Go.", model = " " }]', "crew.0.model"),
    ],
)
def test_a_wrong_value_that_its_control_cannot_show_can_be_taken_out(watchbill, owner, name, keys, key):
    add(watchbill, name, keys)
    assert f'name="discard" value="{key}"' in save(owner, f"/automations/{name}/edit", {}).text
    assert "Saved." in save(owner, f"/automations/{name}/edit", {"discard": key}).text


def test_a_member_with_no_tools_is_told_from_one_that_has_the_automations(watchbill, owner):
    crew = '[{ name = "a", prompt = "Go.", tools = [] }, { name = "b", prompt = "Go." }]'
    add(watchbill, "pair", f'tools = "board.*"\ncrew = {crew}')
    form = opened(owner, "/automations/pair/edit")
    assert (form["crew.0.tools"], form["crew.1.tools"]) == ("[]", "")
    save(owner, "/automations/pair/edit", {"crew.0.tools": "", "crew.1.tools": "[]"})
    assert [member.get("tools") for member in table(watchbill, "pair")["crew"]] == [None, []]


def test_saving_an_automation_that_is_named_new_leads_to_its_page(watchbill, owner):
    add(watchbill, "new", 'command = "true"')
    assert 'href="/automations/new"' not in owner.get("/automations/new/edit").text
    assert "Run now" in save(owner, "/automations/new/edit", {"description": "Fresh"}).text

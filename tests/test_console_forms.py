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


def save(person, path, changes):
    hidden = dict(re.findall(r'name="(digest|shown)" value="(.*?)"', person.get(path).text))
    shown = html.unescape(hidden["shown"])
    return person.post(path, data=json.loads(shown) | hidden | {"shown": shown, "csrf": person.csrf} | changes)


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
    bare = '\n[automations.bare]\ncommand = "true"\nschedule = "30 6 1 * *"\n'
    watchbill.config.write_text(watchbill.config.read_text() + bare)
    save(owner, "/automations/bare/edit", {"schedule.timezone": "Asia/Tokyo"})
    assert table(watchbill, "bare")["schedule"] == {"cron": "30 6 1 * *", "timezone": "Asia/Tokyo"}

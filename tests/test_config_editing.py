"""Saving and watching the file."""

import asyncio
import os

import pytest

from scheduler.config import watching
from scheduler.config.editing import Invalid, Stale, read_table, remove_automation, save_automation
from scheduler.config.loading import load
from scheduler.errors import NotFound, Refusal

FILE = """# My crew
[automations.first]
command = 'date'  # why
budget = { steps = 3 }

[automations.first.schedule]
at = 2040-01-01T09:00:00
timezone = "UTC"  # here

# About the server
[server]
slots = 2

# About second
[automations.second]
prompt_file = "prompt.md"

# The end
"""
COMMENTS = ["# My crew", "# About the server", "# About second", "# The end"]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "prompt.md").write_text("Hi")
    (tmp_path / "config.toml").write_text(FILE)
    return tmp_path / "config.toml"


def test_an_edit_changes_only_the_line_that_differs(path):
    table, digest = read_table(path, "first")
    table["schedule"]["timezone"] = "Asia/Tokyo"
    saved = save_automation(path, "first", table, digest)
    assert path.read_text() == FILE.replace('"UTC"', '"Asia/Tokyo"')
    assert saved.digest == load(path).digest


@pytest.mark.parametrize("prompt", ['Two\nlines """ \\n"', "\nStarts blank", "Windows\r\nform", '"\n[automations.x]'])
def test_a_new_automation_is_read_back_exactly(path, prompt):
    table = {
        "crew": [{"name": "a", "prompt": prompt, "budget": {"steps": 2}}],
        "webhook": {"filter": [{"question": prompt}], "schema": {"properties": {"a b": {}}}},
        "prompt": prompt,
    }
    save_automation(path, "third", {**table, "title": None}, load(path).digest, create=True)
    assert read_table(path, "third")[0] == table
    assert set(load(path).automations) == {"first", "second", "third"}
    assert all(comment in path.read_text() for comment in COMMENTS)


def test_changing_the_trigger_or_removing_keeps_the_comments_on_what_follows(path):
    save_automation(path, "first", {"command": "date", "expose": True, "webhook": {}}, None)
    assert load(path).automations["first"].trigger == "webhook"
    assert "# About the server\n[server]" in path.read_text()
    remove_automation(path, "first", None)
    assert list(load(path).automations) == ["second"]
    assert all(comment in path.read_text() for comment in COMMENTS)


def test_an_automation_whose_tables_lie_scattered_can_be_edited(path):
    path.write_text(
        FILE + '[automations.first.env]\nA = "1"  # kept\n[[automations.first.crew]]\nname = "a"\nprompt = "b"\n'
    )
    table = {"command": "date", "env": {"A": "1"}}
    save_automation(path, "first", table, None)
    assert read_table(path, "first")[0] == table
    assert all(comment in path.read_text() for comment in [*COMMENTS, "# why", "# kept"])


def test_removing_the_last_automation_leaves_a_file_that_says_there_are_none(path):
    path.write_text('[automations.a]\ncommand = "x"')
    remove_automation(path, "a", None)
    assert (load(path).readable, load(path).automations) == (True, {})


@pytest.mark.parametrize(
    "text",
    [
        'automations = { a = { command = "x" } }',
        '[automations]\na.command = "x"\na.expose = true',
        '[automations]\na = { command = "x" }',
        '[automations.a]\ncommand = "x"\n[server]\n[automations.a.webhook]',
    ],
)
def test_any_layout_can_be_edited(path, text):
    path.write_text(text)
    table = {"command": "y", "schedule": {"time": "9:00", "timezone": "UTC"}}
    save_automation(path, "a", table, None)
    save_automation(path, "b", table, None, create=True)
    assert read_table(path, "a")[0] == read_table(path, "b")[0] == table


def test_a_save_replaces_the_file_whole_and_keeps_its_link_mode_and_line_endings(path):
    real = path.with_name("real.toml")
    real.write_bytes(b"\xef\xbb\xbf" + FILE.replace("\n", "\r\n").encode())
    real.chmod(0o640)
    path.unlink()
    path.symlink_to(real)
    with real.open("rb") as reader:
        save_automation(path, "third", {"command": "x"}, load(path).digest, create=True)
        assert b"third" not in reader.read()
    content = real.read_bytes()
    assert (path.is_symlink(), real.stat().st_mode & 0o777, content[:3]) == (True, 0o640, b"\xef\xbb\xbf")
    assert b"third" in content
    assert content.count(b"\n") == content.count(b"\r\n")


def test_a_change_made_since_reading_is_never_overwritten(path):
    table, digest = read_table(path, "first")
    path.write_text(FILE + "# Mine\n")
    with pytest.raises(Stale):
        save_automation(path, "first", table, digest)
    with pytest.raises(Stale):
        remove_automation(path, "first", digest)
    assert path.read_text() == FILE + "# Mine\n"


def test_an_edit_that_is_wrong_writes_nothing(path):
    with pytest.raises(Invalid, match=r"automations\.first\.tools"):
        save_automation(path, "first", {"prompt": "Hi", "tools": ["absent.*"]}, None)
    with pytest.raises(Refusal, match="already"):
        save_automation(path, "first", {"command": "x"}, None, create=True)
    with pytest.raises(NotFound, match="Did you mean 'first'"):
        remove_automation(path, "frist", None)
    assert path.read_text() == FILE


def test_an_edit_may_not_break_another_automation_but_ignores_one_already_broken(path):
    path.write_text(FILE + '[automations.broken]\n[automations.next]\ncommand = "x"\nafter = "first"\n')
    with pytest.raises(Invalid, match=r"next\.after"):
        remove_automation(path, "first", None)
    assert "second" not in remove_automation(path, "second", None).automations


def same_size_and_time(path):
    before = path.stat()
    path.write_text(FILE.replace("slots = 2", "slots = 3"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def relinked(path):
    path.with_name("other.toml").write_text("[automations]")
    path.with_name("link").symlink_to("other.toml")
    path.with_name("link").replace(path)


@pytest.mark.parametrize(
    "change",
    [
        same_size_and_time,
        relinked,
        lambda path: path.unlink(),
        lambda path: path.with_name(".env").write_text("A=1"),
        lambda path: path.with_name("prompt.md").write_text("Ho"),
    ],
    ids=["edited", "relinked", "deleted", "env-made", "prompt"],
)
async def test_a_change_to_any_file_is_noticed_and_a_save_without_change_is_not(path, change, monkeypatch):
    pauses, turns = asyncio.Queue(), asyncio.Queue()

    async def pause(seconds):
        pauses.put_nowait(seconds)
        await turns.get()

    monkeypatch.setattr(watching, "sleep", pause)
    watch = asyncio.create_task(watching.changed(load(path)))
    interval = await pauses.get()
    path.write_text(FILE)
    turns.put_nowait(None)
    assert await pauses.get() == interval < 2

    change(path)
    turns.put_nowait(None)
    turns.put_nowait(None)
    await asyncio.wait_for(watch, 30)


async def test_a_change_between_loading_and_watching_is_not_missed(path):
    loaded = load(path)
    same_size_and_time(path)
    await asyncio.wait_for(watching.changed(loaded), 30)
    assert load(path).settings.server.slots == 3


def test_the_items_of_a_list_take_their_comments_and_spelling_to_a_new_place(path):
    log, status, short = "  'log',  # a # b\n", '  "#1",  # first\n', '  "-5",\n'
    text = '[automations.a]\ncommand = [\n  "git",\n{}]  # all\n'
    path.write_text(text.format(log + status + short))
    save_automation(path, "a", {"command": ["git", "#1", "-5", "log"]}, None)
    assert path.read_text() == text.format(status + short + log)


def test_a_row_written_inline_keeps_its_comment_when_it_is_edited_and_moved(path):
    text = "[automations.a]\ncrew = [ # in order\n{}  # {{ name = 'off' }},\n]\n"
    one, two = "  # Looks.\n  { name = 'one', prompt = 'Go' }, # 1\n", "  { name = 'two', prompt = 'Old' }, # 2\n"
    path.write_text(text.format(f"  # Stays.\n  {{ name = 'gone', prompt = 'x' }}, # goes\n{one}{two}"))
    save_automation(path, "a", {"crew": [{"name": "two", "prompt": "New"}, {"name": "one", "prompt": "Go"}]}, None)
    assert path.read_text() == text.format(f"{two.replace('Old', 'New')}  # Stays.\n{one}")


@pytest.mark.parametrize("quotes", ["'''", '"""'])
def test_an_edit_of_a_long_text_changes_only_its_own_line(path, quotes):
    script = "grep '\\.log' \"$1\"\nsort\n" if quotes == "'''" else 'echo "one"\nsort\n'
    text = f"[automations.a]\ncommand = {quotes}\n{script}{quotes}  # why\n"
    path.write_text(text)
    save_automation(path, "a", {"command": script.replace("sort", "uniq")}, None)
    assert path.read_text() == text.replace("sort", "uniq")

"""`watchbill connect` edits files that belong to other programs."""

import json
import shutil
import stat
import sys
import tomllib

import pytest

from tests.support.instance import PROGRAM
from tests.support.terminal import Terminal

SETTINGS = "Library/Application Support" if sys.platform == "darwin" else ".config"


@pytest.fixture
def cli(watchbill):
    return Terminal(watchbill.configure(""))


@pytest.fixture
def cursor(watchbill):
    (watchbill.home / ".cursor").mkdir()
    return watchbill.home / ".cursor/mcp.json"


@pytest.mark.parametrize(
    ("client", "file", "section"),
    [
        ("claude-desktop", f"{SETTINGS}/Claude/claude_desktop_config.json", "mcpServers"),
        ("claude-code", ".claude.json", "mcpServers"),
        ("codex", ".codex/config.toml", "mcp_servers"),
        ("Cursor", ".cursor/mcp.json", "mcpServers"),
        ("vscode", f"{SETTINGS}/Code/User/mcp.json", "servers"),
    ],
)
def test_each_client_gets_absolute_paths_in_its_own_file(cli, watchbill, monkeypatch, client, file, section):
    monkeypatch.chdir(watchbill.folder)
    cli("connect", client, "--config", "config.toml")
    parse = tomllib.loads if client == "codex" else json.loads
    entry = parse((watchbill.home / file).read_text())[section]["watchbill"]
    assert (entry["command"], entry["args"]) == (PROGRAM, ["stdio", "--config", str(watchbill.config)])


def test_everything_else_in_the_file_is_kept(cli, cursor):
    servers = {"other": {"command": "x"}, "watchbill": {"command": "old", "env": {"A": "1"}}}
    cursor.write_bytes(b"\xef\xbb\xbf" + json.dumps({"name": "Zoë \ud83d", "mcpServers": servers}).encode() + b"\r\n")
    cli("connect", "cursor")
    after = json.loads(cursor.read_text())
    assert after["name"] == "Zoë \ud83d"
    assert after["mcpServers"]["other"] == {"command": "x"}
    assert after["mcpServers"]["watchbill"]["env"] == {"A": "1"}
    assert after["mcpServers"]["watchbill"]["command"] == PROGRAM


@pytest.mark.parametrize(
    "before",
    [
        '# mine\nmodel = "x"  # why\n\n[mcp_servers.other]\ncommand = "y"\n\n[tui]\nshy = true\n',
        '# mine\n[mcp_servers.a]\ncommand = "y"\n[tui]\nshy = true\n[mcp_servers.b]\ncommand = "z"',
        '# mine\nmcp_servers = { other = { command = "y" } }\n',
        '# mine\nmcp_servers.other.command = "y"\nmodel = "x"\n',
    ],
)
def test_codex_keeps_its_comments_and_keys_however_they_are_laid_out(cli, watchbill, before):
    file = watchbill.folder / "config.toml.d/config.toml"
    file.parent.mkdir()
    file.write_text(before)
    cli(
        "connect",
        "codex",
        "--config",
        shutil.copy(watchbill.config, watchbill.home),
        env={"CODEX_HOME": str(file.parent)},
    )
    cli("connect", "codex", env={"CODEX_HOME": str(file.parent)})
    after = tomllib.loads(file.read_text())
    assert after["mcp_servers"].pop("watchbill")["args"][-1] == str(watchbill.config)
    assert after == tomllib.loads(before)
    assert file.read_text().startswith("# mine\n")


@pytest.mark.parametrize(
    "before",
    [
        b'{"a": 1,',
        b"// note\n{}",
        b"[]",
        b'{"mcpServers": 1}',
        b"\xff\xfe{",
        b'{"mcpServers":{"watchbill":{"url":""}}}',
    ],
)
def test_a_file_that_cannot_take_the_entry_is_left_untouched(cli, cursor, before):
    cursor.write_bytes(before)
    assert "left as it is" in cli("connect", "cursor", status=2).stderr
    assert cursor.read_bytes() == before


def test_a_linked_file_stays_linked_and_keeps_its_mode(cli, watchbill, cursor):
    real = watchbill.folder / "dotfile.json"
    real.touch(mode=0o640)
    cursor.symlink_to(real)
    cli("connect", "cursor")
    assert cursor.is_symlink()
    assert "watchbill" in json.loads(real.read_text())["mcpServers"]
    assert stat.S_IMODE(real.stat().st_mode) == 0o640


def test_connecting_twice_changes_nothing_and_a_second_name_adds_an_entry(cli, cursor):
    assert [cli.json("connect", "cursor")["changed"] for _ in range(2)] == [True, False]
    cli("connect", "cursor", "--name", "work")
    assert list(json.loads(cursor.read_text())["mcpServers"]) == ["watchbill", "work"]


def test_print_writes_nothing(cli, cursor):
    assert json.loads(cli("connect", "cursor", "--print").stdout)["mcpServers"]["watchbill"]["command"] == PROGRAM
    assert not cursor.exists()


def test_an_unknown_client_is_told_the_choices(cli):
    complaint = cli("connect", "chatgpt", status=2).stderr
    assert "claude-desktop" in complaint
    assert "public_url" in complaint


def test_with_no_configuration_nothing_is_connected(cli, watchbill, cursor):
    watchbill.config.unlink()
    assert "watchbill init" in cli("connect", "cursor", status=2).stderr
    assert not cursor.exists()

"""The commands that need no daemon: help, init, check and preview."""

import re
import stat
import tomllib

import pytest

from scheduler.config.environment import Environment
from server import __version__
from server.cli.app import COMMANDS
from tests.support.instance import ROOT
from tests.support.terminal import Terminal

NO_PROGRAMS = {"PATH": "/nonexistent"}


@pytest.fixture
def cli(watchbill):
    return Terminal(watchbill)


def test_the_version_is_printed(cli):
    assert cli("--version").stdout == f"watchbill {__version__}\n"


def test_the_help_lists_every_command_under_its_job(cli):
    printed = cli("--help").stdout
    assert set(re.findall(r"^  ([a-z-]+) ", printed, re.M)) >= set(COMMANDS)
    assert re.search(r"^Set up:\n  init ", printed, re.M)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_takes_config_and_is_in_the_reference(cli, name):
    printed = cli(name, "--help").stdout
    reference = (ROOT / "docs/commands.md").read_text()
    assert "--config" in printed
    assert f"`{name}" in reference
    assert [option for option in re.findall(r"^  (--[a-z-]+)", printed, re.M) if option not in reference] == []


def test_a_misspelt_command_gets_the_nearest_one(cli):
    assert "Did you mean 'runs'?" in cli("rnus", status=2).stderr


def test_config_may_stand_before_or_after_the_command_and_beats_the_variable(cli, watchbill):
    watchbill.configure('[automations.usual]\ncommand = "true"')
    other = watchbill.folder / "other.toml"
    other.write_text('[automations.other]\ncommand = "true"')
    assert cli.json("--config", other, "check")["automations"] == ["other"]
    assert cli.json("check")["automations"] == ["usual"]
    assert cli.json("check", "--config", other)["automations"] == ["other"]


def test_init_with_no_model_writes_a_file_that_checks_clean(cli):
    assert "No model was found" in cli("init", env=NO_PROGRAMS).stdout
    assert cli.json("check") == {"ok": True, "automations": ["disk-space"], "problems": [], "warnings": []}


def test_init_takes_the_best_model_and_saves_its_key_privately(cli, watchbill):
    keys = {"ANTHROPIC_API_KEY": "sk-it's #a$key", "ANTHROPIC_BASE_URL": "http://127.0.0.1:9", "OPENAI_API_KEY": "sk-2"}
    printed = cli("init", env=keys).output
    text, saved = watchbill.config.read_text(), watchbill.folder / ".env"
    assert tomllib.loads(text)["defaults"]["model"].startswith("anthropic:")
    assert '# model = "openai:' in text
    assert "openai:" in printed
    assert "sk-" not in text.replace("disk-", "") + printed.replace("disk-", "")
    assert Environment.read(watchbill.config).saved == {name: keys[name] for name in keys if "ANTHROPIC" in name}
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    assert cli.json("check")["warnings"] == []


def test_init_keeps_what_the_env_file_holds(cli, watchbill):
    saved = watchbill.folder / ".env"
    saved.write_text("# mine\nOTHER=1")
    saved.chmod(0o644)
    cli("init", "--model", "openai:mine", env={"OPENAI_API_KEY": "sk-new"})
    assert saved.read_text().startswith("# mine\nOTHER=1\n")
    assert Environment.read(watchbill.config).saved == {"OTHER": "1", "OPENAI_API_KEY": "sk-new"}
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600


def test_init_saves_all_that_the_provider_needs(cli, watchbill):
    needed = {"AZURE_OPENAI_API_KEY": "k", "AZURE_OPENAI_ENDPOINT": "http://127.0.0.1:9", "OPENAI_API_VERSION": "v"}
    cli("init", "--model", "azure:mine", env=needed)
    assert Environment.read(watchbill.config).saved == needed


def test_init_never_overwrites(cli, watchbill):
    watchbill.config.write_text("mine")
    assert "exists already" in cli("init", status=2).stderr
    assert watchbill.config.read_text() == "mine"


def test_init_with_an_unknown_provider_writes_nothing(cli, watchbill):
    assert "Did you mean 'anthropic'?" in cli("init", "--model", "antropic:x", status=2).stderr
    assert not watchbill.config.exists()


def test_check_reports_every_mistake_at_once_and_starts_nothing(cli, watchbill):
    watchbill.configure('[automations.a]\ncomand = "true"\n[automations.b]\ncommand = "true"\npatience = "soon"')
    printed = cli("check", status=1).stdout
    assert "automations.a.comand" in printed
    assert "automations.b.patience" in printed
    assert not watchbill.data_dir.exists()


def test_check_names_the_secrets_that_are_written_out(cli, watchbill):
    hook = '[automations.a]\ncommand = "true"\nwebhook = { signature = "github", secret = "written-out" }\n'
    channels = '[channels]\nteam = "slack://written/out"\nother = "${OTHER_URL}"'
    watchbill.configure(hook + channels, env={"OTHER_URL": "slack://kept/apart"})
    (warning,) = cli.json("check")["warnings"]
    assert warning.startswith("A secret is written out in channels.team, automations.a.webhook.secret, and so")


def test_check_with_no_file_points_to_init(cli):
    assert "watchbill init" in cli("check", status=2).stdout


def test_the_example_is_valid_and_says_which_key_its_agents_need(cli, watchbill):
    watchbill.config.write_text((ROOT / "config.example.toml").read_text())
    (warning,) = cli.json("check")["warnings"]
    assert f"ANTHROPIC_API_KEY=... to {watchbill.folder / '.env'}" in warning


def test_preview_gives_the_words_and_the_firings_in_utc(cli):
    found = cli.json("preview", "30 2 * * *", "--timezone", "europe/berlin", "--after", "2027-03-27", "--count", 3)
    assert found["cron"] == "30 2 * * *"
    assert "02:30" in found["description"]
    assert found["next"] == ["2027-03-27T01:30:00Z", "2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"]


def test_preview_shows_a_person_both_clocks(cli):
    printed = cli("preview", "0 9 * * mon", "--timezone", "Asia/Tokyo", "--after", "2027-01-04T00:00Z").stdout
    assert "Mon 2027-01-11 09:00 JST  Mon 2027-01-11 00:00" in printed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["0 9 * * *"], "--timezone"),
        (["0 9 30 2 *", "--timezone", "UTC"], "never fires"),
        (["0 9 * * *", "--timezone", "Europe/Berln"], "Europe/Berlin"),
        (["0 9 * * *", "--timezone", "UTC", "--after", "soon"], "--after takes"),
        (["0 9 * * *", "--timezone", "Asia/Tokyo", "--after", "9999-12-31"], "calendar"),
    ],
)
def test_preview_refuses_a_mistake_by_name(cli, arguments, cause):
    assert cause in cli("preview", *arguments, status=2).stderr


def test_status_and_stop_never_start_the_daemon(cli, watchbill):
    watchbill.configure("")
    found = cli.json("status", status=1)
    assert (found["pid"], found["url"]) == (None, None)
    assert "No daemon is running" in found["problems"][0]
    assert "not running" in cli("stop").stdout
    assert not watchbill.data_dir.exists()

"""What a valid file means."""

import json
import re
import subprocess
import sys
import tomllib
from datetime import UTC, datetime
from pathlib import Path

import jsonschema
import pytest

from scheduler.config.automation import Automation, Budget
from scheduler.config.dream import PROMPT
from scheduler.config.loading import load
from scheduler.config.schema import file_schema
from scheduler.config.settings import Settings
from scheduler.config.webhook import CustomSignature

ROOT = Path(__file__).parent.parent

ORDINARY = """
[server]
listen = "${WB_HOST}:9000"
keep_runs = "90 days"
daily_budget = { usd = 5 }
database_url = "${WB_DATABASE}"
temporal = { tls_ca = "ca.pem" }

[defaults]
model = "local"
budget = { steps = 10 }
notify = "team"

[models.local]
provider = "OpenAI-Compatible"
name = "qwen3:8b"
base_url = "http://127.0.0.1:11434/v1"
usd_per_million = { input = 1, output = 2, cached_input = 0.1 }

[connectors]
git = { type = "stdio", command = "uvx", args = ["server", 2], env.DEBUG = true, effects.git_add = "Write" }
docs = { type = "streamable-http", url = "https://docs.example.com/mcp" }

[channels]
team = "ntfy://team"

[projects.launch]
knowledge = "skills"
dream = { cron = "10 3 * * 0", timezone = "UTC" }

[automations.risk]
prompt_file = "prompt.md"
skills = "skills/risk"
tools = "git.*"
requires = "git.git_log"
mode = "Run-Only"
budget = { time = "1h30m" }
schedule = { days = "Monday", time = "9:15", hours = [21, 12], timezone = "europe/berlin" }

[automations.scan]
command = "cat ${HOME}/log.json"
scan = { key = "id", detectors = { errors = "item.level == 'error'" } }

[automations.investigate]
after = "scan"
prompt = "Be brief."
tools = ["board.*"]
crew = [
    { name = "tuner", prompt = "Tune.", tools = "findings.*", budget = { steps = 3, usd = 50 } },
    { name = "idle", prompt = "Rest.", enabled = false },
    { name = "writer", prompt = "Write.", model = "ollama:small" },
]

[automations.triage]
prompt = "Triage."
notify = []

[automations.triage.webhook]
signature = { header = "X-Signature", encoding = "Base64" }
secret = "${WB_SECRET}"
when = "event == 'issues' && body.action == 'opened'"
fields = ["issue.title", "issue.body"]
schema_file = "schema.json"
example = '{"action": "opened", "issue": {"title": "Crash", "body": null}}'
filter = { question = "Is it a bug?", pass_if = "YES" }
"""
SCHEMA = {"properties": {"issue": {"$ref": "#/$defs/i"}}, "$defs": {"i": {"properties": {"title": {"type": "string"}}}}}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "skills/risk").mkdir(parents=True)
    (tmp_path / "skills/risk/SKILL.md").write_text(
        "---\nname: risks\ndescription: >\n  Use when: late\n---\nRank them.\n"
    )
    (tmp_path / "prompt.md").write_bytes(b"\xef\xbb\xbfRead ${WB_SECRET}.\r\nReport.\r\n")
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    (tmp_path / ".env").write_text("WB_HOST=localhost\nWB_SECRET=a-long-secret\nWB_DATABASE=postgresql://db/hidden\n")
    return tmp_path


def valid(folder, text=ORDINARY):
    (folder / "config.toml").write_bytes(text.encode())
    loaded = load(folder / "config.toml")
    assert loaded.problems == ()
    return loaded


def test_a_command_alone_has_the_documented_defaults(folder):
    loaded = valid(folder, '[automations.a]\ncommand = ["date", "-u"]')
    a, server = loaded.automations["a"], loaded.settings.server
    assert (a.trigger, a.mode, a.command_effect, a.patience) == ("on_demand", "run_only", "write", 3600)
    assert (a.expose, a.allow_destructive, a.needs_model, a.agents, a.cwd) == (False, False, False, (), str(folder))
    assert a.budget == Budget(steps=25, tokens=500_000, usd=2, time=900)
    assert (server.listen, server.slots, server.data_dir) == ("127.0.0.1:8470", 8, folder / "config.state")
    assert (server.daily_budget.usd, server.keep_runs, list(loaded.settings.projects)) == (20, None, ["default"])


def test_values_are_read_as_people_type_them(folder):
    risk = valid(folder).automations["risk"]
    assert (risk.mode, risk.tools) == ("run_only", ("git.*",))
    assert (risk.schedule.cron, risk.schedule.timezone) == ("15 9,12,21 * * mon", "Europe/Berlin")


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_byte_order_mark_and_line_endings_change_nothing(folder, newline):
    assert valid(folder, "\ufeff" + ORDINARY.replace("\n", newline)).automations == valid(folder).automations


def test_defaults_are_merged_key_by_key(folder):
    loaded = valid(folder)
    risk, triage = loaded.automations["risk"], loaded.automations["triage"]
    assert (risk.model, risk.budget.steps, risk.budget.time, risk.notify) == ("local", 10, 5400, ("team",))
    assert (triage.mode, triage.notify, triage.patience) == ("create_issue", (), None)
    assert dict(loaded.settings.server.daily_budget) == {"usd": 5, "tokens": 20_000_000}


def test_named_files_are_read_in_and_listed(folder):
    loaded = valid(folder)
    (agent,) = loaded.automations["risk"].agents
    assert (agent.name, agent.prompt) == ("risk", "Read ${WB_SECRET}.\nReport.")
    assert dict(agent.skills[0]) == {"name": "risks", "description": "Use when: late", "instructions": "Rank them."}
    assert {path.name for path in loaded.files} == {"config.toml", ".env", "prompt.md", "SKILL.md", "schema.json"}


def test_relative_paths_start_at_the_files_folder(folder):
    settings = valid(folder).settings
    assert settings.connectors["git"].cwd == str(folder)
    assert settings.projects["launch"].knowledge == (folder / "skills",)
    assert settings.server.temporal.tls_ca == str(folder / "ca.pem")


def test_a_pasted_connector_keeps_its_arguments(folder):
    git = valid(folder).settings.connectors["git"]
    assert (git.args, git.env, git.effects) == (("server", "2"), {"DEBUG": "true"}, {"git_add": "write"})


def test_a_crew_inherits_from_its_automation_and_stays_under_its_budget(folder):
    tuner, writer = valid(folder).automations["investigate"].agents
    assert (tuner.tools, tuner.model, tuner.budget.steps, tuner.budget.usd) == (("findings.*",), "local", 3, 2)
    assert (writer.tools, writer.model, writer.prompt) == (("board.*",), "ollama:small", "Be brief.\n\nWrite.")


def test_a_scan_is_a_read_and_its_variables_are_left_for_the_shell(folder):
    scan = valid(folder).automations["scan"]
    assert (scan.command_effect, scan.command) == ("read", "cat ${HOME}/log.json")


def test_a_dream_is_an_ordinary_scheduled_automation(folder):
    dream = valid(folder).automations["launch-dream"]
    assert (dream.dream, dream.project, dream.mode, dream.prompt) == (True, "launch", "run_only", PROMPT)
    assert (dream.tools, dream.schedule.cron, dream.model) == (("memory.*",), "10 3 * * 0", "local")


@pytest.mark.parametrize("at", ['"2027-03-23"', "2027-03-23", '"2027-03-23 0:00"', "2027-03-22T16:00:00Z"])
def test_a_one_shot_is_in_its_own_zone(folder, at):
    loaded = valid(folder, f'[automations.a]\ncommand = "date"\nschedule = {{ at = {at}, timezone = "Asia/Shanghai" }}')
    assert loaded.automations["a"].schedule.at == datetime(2027, 3, 22, 16, tzinfo=UTC).timestamp()


def test_what_is_stored_comes_back_equal_and_holds_no_variables_secret(folder):
    loaded = valid(folder)
    for path in loaded.files:
        path.unlink()
    assert Settings.restore(loaded.settings.dump()) == loaded.settings
    assert [Automation.restore(a.dump()) for a in loaded.automations.values()] == list(loaded.automations.values())
    assert loaded.settings.server.listen == "localhost:9000"
    assert "hidden" not in loaded.settings.dump()
    assert "a-long-secret" not in loaded.automations["triage"].dump()


def test_a_webhook_judges_and_cuts_a_payload(folder):
    webhook = valid(folder).automations["triage"].webhook
    assert webhook.signature == CustomSignature(header="X-Signature", encoding="base64")
    assert webhook.filter[0].pass_if == ("yes",)
    assert webhook.admits({"action": "opened"}, {}, "issues")
    assert not webhook.admits({"action": "opened"}, {}, None)
    assert webhook.mistake({"issue": {"title": "Crash"}}) is None
    assert webhook.mistake({"issue": {"title": 7}}) == "At $.issue.title: 7 is not of type 'string'."
    assert len(webhook.mistake({"issue": {"title": list(range(100_000))}})) < 400
    assert webhook.cut({"issue": {"title": "Crash", "id": 1}}) == {"issue.title": "Crash", "issue.body": None}
    assert "secret" not in webhook.described()
    assert webhook.described()["schema"] == SCHEMA


def test_a_file_without_conditions_or_schemas_imports_none_of_their_libraries(folder):
    path = valid(folder, '[automations.a]\nprompt = "Hi"\nwebhook = {}').path
    script = "import sys, scheduler.config.loading as l; assert l.load(sys.argv[1]).automations; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, path], cwd=ROOT, capture_output=True, text=True, check=True)
    assert not {"cel", "jsonschema", "jmespath", "tomlkit"} & set(done.stdout.split())


def test_the_published_schema_is_current():
    published = json.loads((ROOT / "docs/config.schema.json").read_text())
    assert published == file_schema(), "run: python -m scheduler.config.schema > docs/config.schema.json"


def test_the_schema_accepts_an_ordinary_file_and_refuses_a_misspelt_key():
    validator = jsonschema.Draft202012Validator(file_schema())
    assert [error.message for error in validator.iter_errors(tomllib.loads(ORDINARY))] == []
    assert not validator.is_valid({"automations": {"a": {"promt": "Hi"}}})


def test_the_reference_names_every_key_and_its_example_is_valid(folder):
    reference = (ROOT / "docs/configuration.md").read_text()
    keys = {key for table in file_schema()["$defs"].values() for key in table.get("properties", ())}
    assert keys - set(re.findall(r"`(\w+)`", reference)) == set()
    assert valid(folder, re.search(r"```toml\n(.*?)```", reference, re.DOTALL)[1]).automations

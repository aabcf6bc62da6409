import json
from urllib.parse import quote, quote_plus

import pytest

from scheduler.config.loading import load
from scheduler.config.secrets import Scrubber
from scheduler.service import backups
from scheduler.service.caller import OWNER
from tests.support.running import agent, run

CONFIG = """
[server]
database_url = "postgresql://me:database%40password@db/watchbill"
[models.local]
provider = "ollama"
name = "small"
api_key = "written-out-key"
[connectors.docs]
url = "https://${WB_HOST}/mcp"
headers = { Authorization = "Bearer ${WB_PAT}", Accept = "application/json", X-V = "2", X-MCP-Toolsets = "issues" }
[connectors.git]
command = "git-server"
args = ["--from", "https://me:in-an-argument@git.example.com"]
env = { GIT_TOKEN = "pasted-git-token", SORT_KEY = "name", DB = "${WB_DB}" }
[channels]
team = "ntfy://private-topic"
[automations.a]
command = "x"
env = { A = "${WB_PASSWORD}", B = "${WB_SHORT_KEY}" }
webhook = { signature = "github", secret = "s3cret" }
"""


@pytest.fixture
def scrub(tmp_path, monkeypatch):
    monkeypatch.setenv("WB_PASSWORD", "from-the-process")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "usual-provider-key")
    (tmp_path / ".env").write_text(
        "WB_HOST=docs.example.com\nWB_PAT=bearer-value\nWB_SHORT_KEY=seven77\nWB_PASSWORD=overridden-one\n"
        "WB_DB=mysql://me:in-a-plain-name@db/shop\n"
    )
    loaded = load(tmp_path / "config.toml", text=CONFIG)
    assert loaded.problems == ()
    return Scrubber.of(loaded.environment, loaded.settings, loaded.automations)


@pytest.mark.parametrize(
    "secret",
    [
        "postgresql://me:database%40password@db/watchbill",
        "database@password",
        "written-out-key",
        "Bearer bearer-value",
        "bearer-value",
        "pasted-git-token",
        "in-an-argument",
        "in-a-plain-name",
        "ntfy://private-topic",
        "s3cret",
        "from-the-process",
        "overridden-one",
        "usual-provider-key",
    ],
)
def test_each_kind_of_secret_is_removed(scrub, secret):
    assert scrub(f"got={secret}.") == "got=[redacted]."


def test_ordinary_text_is_left_alone(scrub):
    text = "2 issues at docs.example.com as application/json: seven77, s3crets, as3cret, name, caf\u00e9 \U0001f600"
    assert scrub(text) == text


@pytest.mark.parametrize("encode", [quote, quote_plus, lambda text: json.dumps(text)[1:-1]])
def test_a_secret_is_removed_in_its_encoded_forms(encode):
    secret = 'p\u00e4ss "word"/+\\1'
    assert Scrubber([secret])(f"<{encode(secret)}>") == "<[redacted]>"


def test_a_secret_that_holds_another_goes_whole():
    assert Scrubber(["12345678", "12345678-and-more"])("12345678-and-more") == "[redacted]"


def test_every_string_within_a_value_is_scrubbed_and_mended(scrub):
    value = {"written-out-key": ["a\0b", {"c": "\ud800 bearer-value"}, 1, None]}
    assert scrub.value(value) == {"[redacted]": ["a\ufffdb", {"c": "\ufffd [redacted]"}, 1, None]}


async def test_a_secret_in_a_tools_description_or_schema_never_reaches_the_model(cores, model, connector):
    (cores.folder / ".env").write_text("A_KEY=tool own_rationale\nB_KEY=a-key-in-a-default\n")
    model.script("job")
    async with cores.open(agent(model, connector)) as core:
        assert (await run(core, "job")).status == "succeeded"
    [request] = model.requests("job")
    assert "The test [redacted]." in request.raw
    assert request.tools["crm__env"]["properties"]["name"]["default"] == "[redacted]"


async def test_a_chatgpt_sign_in_that_a_command_prints_is_removed(cores):
    tokens = {"client_id": "issued", "access_token": "the-access-token", "refresh_token": "the-refresh-token"}
    (cores.folder / "config.state").mkdir()
    (cores.folder / "config.state/chatgpt.json").write_text(json.dumps(tokens))
    async with cores.open('[automations.job]\ncommand = "cat config.state/chatgpt.json"') as core:
        printed = json.loads((await run(core, "job")).output)
    assert printed == tokens | {"access_token": "[redacted]", "refresh_token": "[redacted]"}


@pytest.mark.sqlite
async def test_a_key_that_was_moved_out_of_the_file_is_in_no_later_backup(cores, tmp_path):
    text = '[models.m]\nprovider = "openai"\nname = "m"\napi_key = "KEY"'
    async with cores.open(text.replace("KEY", "written-out-key")) as core:
        await cores.edit(core, text.replace("KEY", "${KEY}"))
        await backups.create(core, OWNER, tmp_path / "backup.db")
    assert b"written-out-key" not in (tmp_path / "backup.db").read_bytes()

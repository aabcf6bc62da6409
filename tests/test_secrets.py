import json
from urllib.parse import quote, quote_plus

import pytest

from scheduler.config.loading import load
from scheduler.config.secrets import Scrubber

CONFIG = """
[server]
database_url = "postgresql://me:database%40password@db/watchbill"
[models.local]
provider = "ollama"
name = "small"
api_key = "written-out-key"
[connectors.docs]
url = "https://${WB_HOST}/mcp"
headers = { Authorization = "Bearer ${WB_PAT}", Accept = "application/json", X-Version = "2" }
[connectors.git]
command = "git-server"
env = { GIT_TOKEN = "pasted-git-token", SORT_KEY = "name" }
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
    text = "2 names at docs.example.com as application/json: seven77, s3crets, as3cret, name, caf\u00e9 \U0001f600"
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

"""Signing in with ChatGPT and staying signed in, against a stand-in for OpenAI's two hosts."""

import asyncio
import base64
import json
import time
import webbrowser
from contextlib import suppress
from urllib.parse import parse_qsl, urlsplit

import httpx2
import pytest
from typer.testing import CliRunner

from scheduler.agent.models import Models
from scheduler.config.environment import Environment
from scheduler.config.secrets import Scrubber
from scheduler.config.settings import Model
from scheduler.errors import NotReady, Unreachable
from scheduler.processes import Processes
from server.cli.app import app
from tests.support.model_replies import Reply, event_stream, response
from tests.support.waiting import until

PLAN = "openid chatgpt.tokens.use.direct"


def token(seconds, **claims):
    payload = json.dumps({"exp": int(time.time()) + seconds, **claims})
    return f"e30.{base64.urlsafe_b64encode(payload.encode()).decode().rstrip('=')}.unsigned"


class OpenAI:
    """Its access tokens last as long as `lifetime` says, and each refresh token works once."""

    def __init__(self):
        self.scope, self.lifetime, self.outage = PLAN, 3600, None
        self.grants = 0
        self.nonce = self.access_token = None

    async def handle(self, request):
        await asyncio.sleep(0)
        if request.url.host == "auth.openai.com":
            return self.outage or self.grant(dict(parse_qsl(request.content.decode())))
        if self.lifetime < 0 or request.headers["authorization"] != f"Bearer {self.access_token}":
            return httpx2.Response(401, json={"error": {"message": "The token has expired"}})
        done = response(Reply("Hello."), json.loads(request.content)["model"])
        events = [
            {"type": "response.created", "response": done | {"output": [], "usage": None, "status": "in_progress"}},
            {"type": "response.output_text.delta", "item_id": "msg_1", "content_index": 0, "delta": "Hello."},
            {"type": "response.completed", "response": done},
        ]
        return httpx2.Response(200, text=event_stream(events), headers={"content-type": "text/event-stream"})

    def grant(self, form):
        if form.get("code") != "the-code" and form.get("refresh_token") != f"refresh-{self.grants}":
            return httpx2.Response(400, json={"error": "refresh_token_reused"})
        if "refresh_token" in form:
            self.lifetime = 3600
        self.grants += 1
        self.access_token = token(self.lifetime, grant=self.grants)
        identity = token(60, iss="https://auth.openai.com", aud="issued", sub="someone", nonce=self.nonce)
        tokens = {"access_token": self.access_token, "refresh_token": f"refresh-{self.grants}", "id_token": identity}
        return httpx2.Response(200, json=tokens | {"scope": self.scope})


@pytest.fixture
def openai(monkeypatch):
    openai = OpenAI()
    monkeypatch.setattr(httpx2.AsyncHTTPTransport, "handle_async_request", lambda _, request: openai.handle(request))
    return openai


@pytest.fixture
def login(openai, tmp_path, monkeypatch):
    """`watchbill login`, in this process, with a browser that comes straight back with `answer`."""
    (tmp_path / "config.toml").write_text('[server]\ndata_dir = "data"\n[connectors.broken]\nargs = []\n')

    def browse(url, answer):
        query = dict(parse_qsl(urlsplit(url).query))
        openai.nonce = query["nonce"]

        def came_back():
            with suppress(httpx2.ConnectError):
                return httpx2.get(query["redirect_uri"], params=answer | {"state": query["state"]}, trust_env=False)

        until(came_back)

    async def login(name="chatgpt", status=0, **answer):
        answer = answer or {"code": "the-code", "client_id": "issued"}
        monkeypatch.setattr(webbrowser, "open", lambda url: browse(url, answer))
        done = await asyncio.to_thread(CliRunner().invoke, app, ["login", name, "--config", f"{tmp_path}/config.toml"])
        assert done.exit_code == status, done.output
        return done.output

    return login


@pytest.fixture
async def ask(tmp_path):
    async with Processes.open(None) as processes, Models.open(processes, tmp_path / "data") as models:

        async def connect(name):
            model = Model(provider="openai-chatgpt", name=name)
            return await models.connect(model, Environment.read(tmp_path / "config.toml"))

        async def ask(*names):
            conversations = [(await connect(name)).converse("Be brief.", ()) for name in names or ["gpt-6.2-sol"]]
            for conversation in conversations:
                conversation.say("Hello?")
            return await asyncio.gather(*(conversation.ask(1000, 60) for conversation in conversations))

        yield ask


async def test_a_sign_in_is_kept_in_a_private_file_and_serves_runs_at_no_known_price(login, ask, tmp_path):
    with pytest.raises(NotReady, match="watchbill login chatgpt"):
        await ask()
    await login()
    assert [(file.name, file.stat().st_mode & 0o777) for file in tmp_path.glob("data/*")] == [("chatgpt.json", 0o600)]
    [turn] = await ask()
    assert (turn.text, turn.input_tokens, turn.usd) == ("Hello.", 100, None)


async def test_an_expired_token_is_refreshed_once_for_all_models_and_saved(openai, login, ask, tmp_path):
    openai.lifetime = -1
    await login()
    assert [turn.text for turn in await ask("gpt-6.2-sol", "gpt-6.1-terra")] == ["Hello.", "Hello."]
    assert openai.grants == 2
    assert "refresh-2" in (tmp_path / "data/chatgpt.json").read_text()
    assert Scrubber()(f"{openai.access_token} refresh-2") == "[redacted] [redacted]"


async def test_an_outage_passes_but_a_revoked_sign_in_needs_a_person(openai, login, ask):
    openai.lifetime = -1
    await login()
    openai.outage = httpx2.Response(503)
    with pytest.raises(Unreachable):
        await ask()

    openai.outage = httpx2.Response(400, json={"error": "invalid_grant"})
    with pytest.raises(NotReady, match="watchbill login chatgpt"):
        await ask()

    openai.outage, openai.lifetime = None, 3600
    await login()
    assert (await ask())[0].text == "Hello."


async def test_a_damaged_token_file_is_named(openai, ask, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/chatgpt.json").write_text("{")
    with pytest.raises(NotReady, match=r"chatgpt\.json holds no ChatGPT sign-in"):
        await ask()


async def test_a_sign_in_that_is_declined_or_grants_no_plan_stores_nothing(openai, login, tmp_path):
    assert "access_denied" in await login(status=2, error="access_denied")
    openai.scope = "openid"
    assert "did not let Watchbill use your ChatGPT plan" in await login(status=2)
    assert not list(tmp_path.glob("data/*"))


@pytest.mark.parametrize(
    ("name", "words"),
    [("chatgtp", "Did you mean 'chatgpt'"), ("claude", "claude auth login"), ("broken", "a command to start or a url")],
)
async def test_a_name_that_cannot_be_signed_in_to_is_explained(login, name, words):
    assert words in await login(name, status=2)


async def test_any_other_name_is_a_connectors(login, tmp_path):
    (tmp_path / "config.toml").write_text('[connectors.git]\ncommand = "git"\n')
    assert "Connector 'git' is a local program" in await login("git", status=2)

"""Signing in with ChatGPT and staying signed in, against a stand-in for OpenAI's two hosts."""

import asyncio
import base64
import json
import time
from contextlib import suppress
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx2
import pytest

from scheduler.agent import chatgpt
from scheduler.agent.models import Models
from scheduler.config.environment import Environment
from scheduler.config.settings import Model
from scheduler.errors import NotReady, Unreachable
from scheduler.processes import Processes
from tests.support.provider import Reply, event_stream, response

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
def sign_in(openai, tmp_path):
    async def browse(url, port, answer):
        query = dict(parse_qsl(urlsplit(url).query))
        openai.nonce = query["nonce"]
        while True:
            with suppress(ConnectionRefusedError):
                reader, writer = await asyncio.open_connection("127.0.0.1", port)
                break
            await asyncio.sleep(0.005)
        writer.write(f"GET /auth/callback?{urlencode(answer | {'state': query['state']})} HTTP/1.0\r\n\r\n".encode())
        await reader.read()
        writer.close()

    async def sign_in(**answer):
        browsing = []
        answer = answer or {"code": "the-code", "client_id": "issued"}
        try:
            await chatgpt.sign_in(tmp_path, lambda *page: browsing.append(asyncio.create_task(browse(*page, answer))))
        finally:
            await asyncio.gather(*browsing)

    return sign_in


@pytest.fixture
async def ask(tmp_path):
    async with Processes.open(None) as processes, Models.open(processes, tmp_path) as models:

        async def connect(name):
            model = Model(provider="openai-chatgpt", name=name)
            return await models.connect(model, Environment.read(tmp_path / "config.toml"))

        async def ask(*names):
            conversations = [(await connect(name)).converse("Be brief.", ()) for name in names or ["gpt-6.2-sol"]]
            for conversation in conversations:
                conversation.say("Hello?")
            return await asyncio.gather(*(conversation.ask(1000, 60) for conversation in conversations))

        yield ask


async def test_a_sign_in_is_kept_in_a_private_file_and_serves_runs_at_no_known_price(sign_in, ask, tmp_path):
    with pytest.raises(NotReady, match="watchbill login chatgpt"):
        await ask()
    await sign_in()
    assert [(file.name, file.stat().st_mode & 0o777) for file in tmp_path.iterdir()] == [("chatgpt.json", 0o600)]
    [turn] = await ask()
    assert (turn.text, turn.input_tokens, turn.usd) == ("Hello.", 100, None)


async def test_an_expired_token_is_refreshed_once_for_all_models_and_saved(openai, sign_in, ask, tmp_path):
    openai.lifetime = -1
    await sign_in()
    assert [turn.text for turn in await ask("gpt-6.2-sol", "gpt-6.1-terra")] == ["Hello.", "Hello."]
    assert openai.grants == 2
    assert "refresh-2" in (tmp_path / "chatgpt.json").read_text()


async def test_an_outage_passes_but_a_revoked_sign_in_needs_a_person(openai, sign_in, ask):
    openai.lifetime = -1
    await sign_in()
    openai.outage = httpx2.Response(503)
    with pytest.raises(Unreachable):
        await ask()

    openai.outage = httpx2.Response(400, json={"error": "invalid_grant"})
    with pytest.raises(NotReady, match="watchbill login chatgpt"):
        await ask()

    openai.outage, openai.lifetime = None, 3600
    await sign_in()
    assert (await ask())[0].text == "Hello."


async def test_a_damaged_token_file_is_named(openai, ask, tmp_path):
    (tmp_path / "chatgpt.json").write_text("{")
    with pytest.raises(NotReady, match=r"chatgpt\.json holds no ChatGPT sign-in"):
        await ask()


async def test_a_sign_in_that_is_declined_or_grants_no_plan_stores_nothing(openai, sign_in, tmp_path):
    with pytest.raises(NotReady, match="access_denied"):
        await sign_in(error="access_denied")
    openai.scope = "openid"
    with pytest.raises(NotReady, match="did not let Watchbill use your ChatGPT plan"):
        await sign_in()
    assert not list(tmp_path.iterdir())

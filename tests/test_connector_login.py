import asyncio
import secrets
import stat
import time
import webbrowser
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.shared.auth import OAuthToken
from starlette.responses import Response

from scheduler.config.environment import Environment
from scheduler.config.secrets import Scrubber
from scheduler.config.settings import Connector
from scheduler.errors import NotReady, Unreachable
from scheduler.processes import Processes
from scheduler.tools.connectors import Connectors
from server.cli.connector_login import sign_in
from tests.support import sdk_connector

SIGN_IN_AGAIN = "run `watchbill login crm`"


class Issuer:
    """An OAuth-protected connector whose refresh tokens work once."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.calls, self.stale_tokens = [], []
        self.consents, self.issues_tokens = True, True

    def app_at(self, origin):
        self.url = f"{origin}/mcp"
        settings = AuthSettings(
            issuer_url=origin,
            resource_server_url=self.url,
            validate_token_resource=True,
            client_registration_options=ClientRegistrationOptions(enabled=True),
        )
        protected = sdk_connector.build(self.calls, auth=settings, auth_server_provider=self).streamable_http_app()

        async def app(scope, receive, send):
            down = scope.get("path") == "/token" and not self.issues_tokens
            await (Response(status_code=503) if down else protected)(scope, receive, send)

        return app

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        if not self.consents:
            return construct_redirect_uri(str(params.redirect_uri), error="access_denied", state=params.state)
        code = secrets.token_hex()
        asked = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(code=code, scopes=[], expires_at=2e10, client_id=client.client_id, **asked)
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def load_refresh_token(self, client, token):
        return self.refresh.pop(token, None)

    async def load_access_token(self, token):
        if token not in self.access:
            self.stale_tokens.append(token)
        return self.access.get(token)

    async def exchange_authorization_code(self, client, *_):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        self.access[access] = AccessToken(token=access, client_id=client.client_id, scopes=[], resource=self.url)
        self.refresh[refresh] = RefreshToken(token=refresh, client_id=client.client_id, scopes=[], resource=self.url)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    exchange_refresh_token = exchange_authorization_code


@pytest.fixture
async def issuer(monkeypatch):
    monkeypatch.setattr(webbrowser, "open", lambda url: httpx2.get(url, follow_redirects=True, trust_env=False))
    issuer = Issuer()
    async with sdk_connector.served(issuer.app_at):
        yield issuer


@pytest.fixture
def environment(tmp_path):
    return Environment.read(tmp_path / "config.toml")


@pytest.fixture
def log_in(issuer, environment, tmp_path):
    return lambda: asyncio.to_thread(sign_in, "crm", Connector(url=issuer.url), environment, tmp_path / "data")


@pytest.fixture
def daemon(issuer, environment, tmp_path):
    @asynccontextmanager
    async def daemon():
        async def record(word, name="crm"):
            connector = Connector(url=issuer.url)
            tool = next(t for t in await connectors.tools(name, connector, environment) if t.name == f"{name}.record")
            return (await connectors.call(name, connector, environment, tool, {"word": word})).text

        async with Processes.open(None) as processes, Connectors.open(processes, tmp_path / "data") as connectors:
            yield record

    return daemon


async def test_a_running_daemon_asks_for_a_sign_in_and_then_uses_it(issuer, daemon, log_in, tmp_path, capsys):
    async with daemon() as record:
        with pytest.raises(NotReady, match=SIGN_IN_AGAIN):
            await record("early")
        await log_in()
        assert await record("now") == "recorded now"
        with pytest.raises(NotReady, match="watchbill login other"):
            await record("borrowed", name="other")
    printed = capsys.readouterr()
    assert issuer.url.replace("/mcp", "/authorize?") in printed.err
    assert "Signed in to 'crm'" in printed.out
    assert [stat.S_IMODE(file.stat().st_mode) for file in (tmp_path / "data").iterdir()] == [0o600]


async def test_after_a_restart_an_expired_token_is_renewed_before_it_is_used(issuer, daemon, log_in, monkeypatch):
    await log_in()
    now = time.time
    for day in (1, 2):
        issuer.access.clear()
        monkeypatch.setattr(time, "time", lambda day=day: now() + day * 86_400)
        async with daemon() as record:
            assert await record("again") == "recorded again"
    assert issuer.stale_tokens == []


async def test_a_rejected_token_is_renewed_once_for_all_calls_and_each_is_made_once(issuer, daemon, log_in):
    await log_in()
    async with daemon() as record:
        await record("a")
        issuer.access.clear()
        await asyncio.gather(*map(record, "bcd"))
    assert sorted(issuer.calls) == list("abcd")
    assert len(issuer.access) == 1


async def test_the_tokens_of_a_sign_in_are_secrets_and_so_are_those_that_renew_them(issuer, daemon, log_in):
    scrub = Scrubber()
    await log_in()
    async with daemon() as record:
        for _ in range(2):
            await record("renewed")
            [access], [refresh] = issuer.access, issuer.refresh
            assert scrub(await record(f"{access} {refresh}")) == "recorded [redacted] [redacted]"
            issuer.access.clear()


async def test_a_revoked_sign_in_needs_a_person_and_the_call_is_not_made(issuer, daemon, log_in):
    await log_in()
    async with daemon() as record:
        await record("before")
        issuer.access.clear()
        issuer.refresh.clear()
        with pytest.raises(NotReady, match=SIGN_IN_AGAIN):
            await record("refused")
        await log_in()
        await record("after")
    assert issuer.calls == ["before", "after"]


async def test_an_outage_of_the_issuer_is_no_reason_to_sign_in_again(issuer, daemon, log_in):
    await log_in()
    issuer.access.clear()
    issuer.issues_tokens = False
    async with daemon() as record:
        with pytest.raises(Unreachable, match="cannot renew its sign-in for now"):
            await record("later")


async def test_a_declined_sign_in_says_so(issuer, log_in):
    issuer.consents = False
    with pytest.raises(NotReady, match=r"Could not sign in to 'crm'.*denied"):
        await log_in()


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({"command": "true"}, "local program"),
        ({"url": "http://127.0.0.1:1/mcp", "headers": {"authorization": "Bearer x"}}, "remove them first"),
    ],
)
def test_a_connector_with_other_credentials_has_no_sign_in(environment, tmp_path, definition, message):
    with pytest.raises(NotReady, match=message):
        sign_in("crm", Connector(**definition), environment, tmp_path)

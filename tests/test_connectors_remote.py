import asyncio
import socket
from contextlib import asynccontextmanager

import pytest
from starlette.responses import Response

from scheduler.errors import Lost, NotReady, Offline, Unreachable
from scheduler.tools.tool import Result
from tests.support import sdk_connector
from tests.support.connector_bench import bench, grows
from tests.support.waiting import eventually


class Gateway:
    """Stands before an SDK server. It can hide the modern protocol, and answer or drop the next requests itself."""

    def __init__(self, legacy, json_response):
        self.calls, self.interruptions, self.headers = [], [], {}
        self.legacy = legacy
        self.app = sdk_connector.build(self.calls).streamable_http_app(json_response=json_response)

    async def __call__(self, scope, receive, send):
        app = self.app
        if scope.get("method") == "POST":
            self.headers = {name.decode(): value.decode() for name, value in scope["headers"]}
            if self.legacy and "mcp-method" in self.headers:
                app = Response(status_code=400)
            elif self.interruptions:
                app = self.interruptions.pop()
        await app(scope, receive, send)


@asynccontextmanager
async def remote_bench(folder, *, legacy=False, json_response=False, **definition):
    gateway = Gateway(legacy, json_response)
    async with (
        sdk_connector.served(lambda _: gateway) as origin,
        bench(folder, url=f"{origin}/mcp", **definition) as remote,
    ):
        yield remote, gateway


@pytest.mark.parametrize(("legacy", "json_response"), [(False, False), (True, False), (True, True)])
async def test_a_remote_connector_gets_its_headers_and_may_answer_at_length(tmp_path, legacy, json_response):
    definition = {"headers": {"Authorization": "Bearer ${KEY}"}, "variables": "KEY=sesame"}
    async with remote_bench(tmp_path, legacy=legacy, json_response=json_response, **definition) as (remote, gateway):
        assert len((await remote.call("fill", size=2_000_000)).text) == 2_000_000
        assert gateway.headers["authorization"] == "Bearer sesame"
        assert ("mcp-session-id" in gateway.headers) == legacy


async def test_a_remote_connector_announces_changes(tmp_path):
    async with remote_bench(tmp_path) as (remote, _):
        await grows(remote)


def answer_that(kind, *, endless):
    async def app(scope, receive, send):
        await receive()
        gone = asyncio.create_task(receive())
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", kind)]})
        await send({"type": "http.response.body", "body": b"data: ", "more_body": endless})
        while endless and not gone.done():
            await send({"type": "http.response.body", "body": b"x" * 1_000_000, "more_body": True})
            await asyncio.sleep(0)
        await gone

    return app


async def test_each_way_that_a_remote_call_can_fail_says_whether_it_may_have_acted(tmp_path):
    async with remote_bench(tmp_path, headers={"Authorization": "Bearer old"}) as (remote, gateway):
        for interruption, error, message in [
            (Response(status_code=401), NotReady, r"HTTP 401.*credentials in connectors\.c"),
            (Response(status_code=429, headers={"Retry-After": "7"}), Unreachable, "busy"),
            (Response(status_code=502), Lost, "HTTP 502"),
            (Response("<html>", media_type="text/html"), Lost, "text/html"),
            (answer_that(b"text/event-stream", endless=False), Lost, "broke off"),
        ]:
            await remote.tools()
            gateway.interruptions.append(interruption)
            with pytest.raises(error, match=message) as raised:
                await remote.call("record", word="once")
            assert getattr(raised.value, "retry_after", 7) == 7
        assert gateway.calls == []


@pytest.mark.parametrize("kind", [b"application/json", b"text/event-stream"])
async def test_an_endless_remote_answer_is_refused(tmp_path, kind):
    async with remote_bench(tmp_path) as (remote, gateway):
        await remote.tools()
        gateway.interruptions.append(answer_that(kind, endless=True))
        assert "limit of 20 MB" in (await remote.call("fill", size=1)).text


async def test_a_call_turned_away_for_a_forgotten_session_is_made_once_in_a_new_one(tmp_path):
    async with remote_bench(tmp_path, legacy=True) as (remote, gateway):
        await remote.tools()
        gateway.interruptions.append(Response(status_code=404))
        assert await remote.call("record", word="once") == Result("recorded once")
        assert gateway.calls == ["once"]


@pytest.mark.parametrize("legacy", [False, True])
async def test_a_remote_call_can_be_cancelled_and_the_connector_carries_on(tmp_path, legacy):
    async with remote_bench(tmp_path, legacy=legacy) as (remote, gateway):
        call = asyncio.create_task(remote.call("record", word="hang"))
        await eventually(lambda: gateway.calls)
        call.cancel()
        await remote.call("record", word="next")
        assert call.cancelled()
        assert gateway.calls == ["hang", "next"]


async def test_a_warm_server_that_has_gone_away_is_unreachable_and_the_call_is_not_lost(tmp_path):
    gateway = Gateway(legacy=True, json_response=True)
    async with bench(tmp_path, command="unused") as remote:
        async with sdk_connector.served(lambda _: gateway) as origin:
            remote.define(url=f"{origin}/mcp")
            await remote.tools()
        with pytest.raises(Unreachable, match=r"cannot be reached at 127\.0\.0\.1"):
            await remote.call("record", word="never")


async def test_a_closed_port_is_unreachable_and_the_key_in_its_url_is_not_quoted(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    async with bench(tmp_path, url=f"http://127.0.0.1:{port}/sesame") as remote:
        with pytest.raises(Offline, match=f"'c' cannot be reached at 127.0.0.1:{port}") as raised:
            await remote.tools()
    assert "sesame" not in str(raised.value)


async def test_a_wrong_path_or_header_is_not_ready(tmp_path):
    async with remote_bench(tmp_path) as (remote, _):
        url = remote.connector.url
        remote.define(url=f"{url}/wrong")
        with pytest.raises(NotReady, match=r"HTTP 404.*connectors\.c\.url"):
            await remote.tools()
        remote.define(url=url, headers={"X-Key": "${KEY}"}, variables='KEY="ses\\name"')
        with pytest.raises(NotReady, match=r"^connectors\.c\.headers\.X-Key must be one line of ASCII text\.$"):
            await remote.tools()

"""`key`, `open` and `invite`, and the check behind `doctor`, against a real daemon."""

import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import pytest

from server.access.checks import public_url_problems
from tests.support.access import AUTOMATIONS


@pytest.fixture(scope="module")
def daemon(shared_watchbill):
    return shared_watchbill.configure(AUTOMATIONS).start()


async def test_a_key_is_created_narrowed_listed_and_revoked(daemon):
    made = daemon.cli("key", "create", "laptop", "--agents", "digest, private")
    key = made.stdout.strip()
    assert "will not see private" in made.stderr
    async with daemon.http(key) as client:
        listed = (await client.call_tool("list_agents", {})).structured_content
    assert [agent["name"] for agent in listed["agents"]] == ["digest"]

    shown = daemon.cli("key", "list").stdout
    assert "digest, private" in shown
    assert key not in shown + daemon.log

    daemon.cli("key", "revoke", "laptop")
    refused = httpx2.post(f"{daemon.url}/mcp", headers={"Authorization": f"Bearer {key}"}, trust_env=False)
    assert refused.status_code == 401


def test_an_empty_list_of_agents_is_not_taken_for_all_of_them(daemon):
    assert "at least one" in daemon.cli("key", "create", "script", "--agents", "", status=2).stderr


def test_open_and_invite_print_links_that_sign_in_and_stay_out_of_the_log(daemon):
    for command, shown in [(("open", "--print"), "owner</strong> (admin)"), (("invite", "guest"), "(member)")]:
        link = daemon.cli(*command).stdout.strip()
        with httpx2.Client(trust_env=False) as browser:
            assert shown in browser.get(link).text
            assert browser.post(link, headers={"Origin": daemon.url}).status_code == 303
        assert link[-32:] not in daemon.log


async def test_the_check_of_the_public_address_passes_for_the_issuer_and_no_other_name(daemon):
    assert await public_url_problems(daemon.url) == []
    (problem,) = await public_url_problems(daemon.url.replace("127.0.0.1", "localhost"))
    assert "does not point to" in problem


@contextmanager
def proxy(mcp_status):
    """A proxy that passes a challenge on with the given status, and keeps /.well-known for itself."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(mcp_status)
            document = f"{url}/.well-known/oauth-protected-resource/mcp"
            self.send_header("WWW-Authenticate", f'Bearer resource_metadata="{document}"')
            self.end_headers()

        def do_GET(self):
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield url
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("mcp_status", "cause"),
    [(302, "no sign-in or bot check"), (421, "Host header"), (401, "oauth-authorization-server answers 404")],
)
async def test_the_check_names_what_a_proxy_gets_wrong(mcp_status, cause):
    with proxy(mcp_status) as url:
        assert cause in (await public_url_problems(url))[-1]


async def test_the_check_reports_plain_http_and_an_address_that_does_not_answer():
    assert "needs HTTPS" in (await public_url_problems("http://agents.example"))[0]
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert "Cannot reach" in (await public_url_problems(f"http://127.0.0.1:{unused.getsockname()[1]}"))[0]

"""The scenarios of the MCP conformance suite that apply to a product. The rest call tools of the suite's own."""

import asyncio
import json
import re
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from tests.support.peers import peer

# Each with the checks that need what Watchbill does not serve: a tool made for the suite, prompts or resources.
SCENARIOS = {
    "server-initialize": set(),
    "ping": set(),
    "tools-list": set(),
    "dns-rebinding-protection": set(),
    "http-header-validation": set(),
    "server-stateless": {"sep-2575-server-rejects-undeclared-capability", "sep-2575-missing-capability-http-400"},
    "caching": {f"sep-2549-{each}-list-caching-hints" for each in ("prompts", "resources", "resources-templates")},
}


@pytest.fixture
async def keyed_url(stage):
    """The suite cannot send a key, so a relay adds one to each request. It changes no other byte, Host included."""
    daemon, relays = urlsplit(stage.url), []

    async def requests(reader, writer):
        while head := await reader.readuntil(b"\r\n\r\n"):
            length = re.search(rb"(?i)\ncontent-length: *(\d+)", head)
            body = await reader.readexactly(int(length[1]) if length else 0)
            writer.write(head[:-2] + f"Authorization: Bearer {stage.key}\r\n\r\n".encode() + body)

    async def answers(reader, writer):
        while chunk := await reader.read(65_536):
            writer.write(chunk)

    async def pump(copy, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            await copy(reader, writer)
        writer.close()

    async def relay(reader, writer):
        relays.append(asyncio.current_task())
        from_daemon, to_daemon = await asyncio.open_connection(daemon.hostname, daemon.port)
        await asyncio.gather(pump(requests, reader, to_daemon), pump(answers, from_daemon, writer))

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/mcp"
        await asyncio.gather(*relays)


def not_passed(stage, side, url, scenario):
    """By the checks' ids. A warning counts, and so does a scenario in which nothing passed."""
    suite, results = peer("assistants", "node_modules/.bin/conformance"), stage.home / "results"
    ended = stage.run(suite, side, "--url", url, "--scenario", scenario, "--output-dir", results, status=None)
    print(ended.stdout, ended.stderr)
    [report] = results.rglob("checks.json")
    checks = json.loads(report.read_text())
    assert any(check["status"] == "SUCCESS" for check in checks)
    return {check["id"] for check in checks if check["status"] in ("FAILURE", "WARNING")}


@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_the_server_conforms(stage, keyed_url, scenario):
    assert await asyncio.to_thread(not_passed, stage, "server", keyed_url, scenario) == SCENARIOS[scenario]


def test_the_authorization_server_conforms(stage):
    url = stage.watchbill.url
    assert not_passed(stage, "authorization", url, "authorization-server-metadata-endpoint") == set()

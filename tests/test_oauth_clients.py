"""The official client and a real browser, against a real daemon."""

import asyncio
from functools import partial

import httpx2
import mcp
import pytest
from mcp.client.oauth import InMemoryOAuthStore, OAuthApp, authorize_in_browser
from mcp.client.streamable_http import streamable_http_client

from tests.support.access import AUTOMATIONS
from tests.support.browser import browser, page  # noqa: F401

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_the_official_client_connects_by_url_alone_calls_refreshes_and_revokes(watchbill, page):  # noqa: F811
    watchbill.configure(AUTOMATIONS).start()
    url, visits = f"{watchbill.url}/mcp", []

    async def be_the_admin(address):
        await page.goto(address)
        await page.get_by_label("Sign-in link").fill(watchbill.call("access.open_console")["url"])
        await page.get_by_role("button", name="Sign in").click()
        await page.get_by_label("deploy").uncheck()
        assert "a program on this computer" in await page.inner_text("main")
        await page.get_by_role("button", name="Connect").click()

    async def open_url(address):
        visits.append(tasks.create_task(be_the_admin(address)))

    async def status_with(tokens, method="POST", path="/mcp"):
        async with httpx2.AsyncClient(trust_env=False) as http:
            headers = {"Authorization": f"Bearer {tokens.access_token}"}
            return (await http.request(method, watchbill.url + path, headers=headers)).status_code

    ask = partial(authorize_in_browser, open_url=open_url)
    auth = OAuthApp("Notes", store=InMemoryOAuthStore(), authorization_handler=ask).auth(url, user_id="local")
    async with (
        asyncio.TaskGroup() as tasks,
        httpx2.AsyncClient(auth=auth, timeout=30, trust_env=False) as http,
        mcp.Client(streamable_http_client(url, http_client=http)) as client,
    ):
        listed = (await client.call_tool("list_agents", {})).structured_content
        assert [agent["name"] for agent in listed["agents"]] == ["digest"]
        assert (await client.call_tool("run_agent", {"agent": "deploy"})).is_error

        renewed = await auth.refresh()
        run = (await client.call_tool("run_agent", {"agent": "digest"})).structured_content
        assert (run["status"], run["output"].strip(), run["started_by"]) == ("succeeded", "digest", "notes")

    assert len(visits) == 1
    assert await status_with(renewed) != 401
    assert await status_with(renewed, "GET", "/metrics") == 401
    await auth.delete_tokens(revoke=True)
    assert await status_with(renewed) == 401
    assert [grant["name"] for grant in watchbill.call("access.grants")] == ["owner"]

"""A real browser: Playwright driving the system's Chromium. Import both fixtures into a test module."""

import os
import shutil

import pytest
import pytest_asyncio

PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
# No name but loopback resolves, so neither a page nor the browser itself can reach another machine.
LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser(tmp_path_factory):
    """Tests that use it need `pytest.mark.asyncio(loop_scope="module")`."""
    api = pytest.importorskip("playwright.async_api", reason="playwright is not installed")
    program = next(filter(None, map(shutil.which, PROGRAMS)), None)
    if program is None:
        pytest.skip("chromium is not installed")
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path_factory.mktemp("browser"))}
    async with api.async_playwright() as playwright:
        launched = await playwright.chromium.launch(
            executable_path=program, env=environment, args=[LOOPBACK_ONLY, "--no-proxy-server"]
        )
        yield launched
        await launched.close()


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    """A tab with no cookies. A script error or a breach of the page's content security policy fails the test."""
    context = await browser.new_context()
    tab = await context.new_page()
    faults = []
    tab.on("pageerror", lambda error: faults.append(str(error)))
    tab.on(
        "console", lambda message: faults.append(message.text) if "Content Security Policy" in message.text else None
    )
    yield tab
    await context.close()
    assert faults == []

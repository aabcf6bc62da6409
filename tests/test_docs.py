"""The docs are followed as a new user would, and nothing in them points at what does not exist."""

import json
import re
import shlex

import pytest

from scheduler.config.loading import load
from tests.support.instance import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), *sorted((ROOT / "examples").rglob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def follow(watchbill, page):
    """Type each command, and add each piece of TOML to the file that `init` wrote."""
    printed = []
    for language, text in blocks(page):
        if language == "toml":
            watchbill.configure(f"{watchbill.config.read_text()}\n{text}")
            watchbill.cli("check")
            names = set(re.findall(r"^\[automations\.([\w-]+)", text, re.M))
            watchbill.until(lambda: names <= {each["name"] for each in watchbill.json("list")})  # noqa: B023
            continue
        for program, *arguments in (shlex.split(line, comments=True) for line in text.splitlines()):
            assert program == "watchbill"
            printed.append(watchbill.cli(*arguments).stdout)
            watchbill.configure(watchbill.config.read_text())  # on a free port
    return printed


async def test_the_readmes_three_commands_lead_to_an_assistant_running_an_automation(watchbill):
    import mcp

    assert "free of" in follow(watchbill, "README.md")[-1]
    (settings,) = watchbill.home.rglob("claude_desktop_config.json")
    entry = json.loads(settings.read_text())["mcpServers"]["watchbill"]
    program = mcp.StdioServerParameters(**entry, env={"HOME": str(watchbill.home)})
    async with mcp.Client(program) as assistant:
        run = await assistant.call_tool("run_agent", {"agent": "disk-space"})
    assert "free of" in run.structured_content["output"]


def test_the_first_automation_works_as_written(watchbill):
    assert "09:00" in follow(watchbill, "docs/first-automation.md")[-1]
    assert watchbill.json("runs", "big-files")[0]["outcome"] == "nothing_found"


@pytest.mark.parametrize(
    "path",
    [ROOT / "config.example.toml", *sorted(ROOT.glob("examples/*/config.toml"))],
    ids=lambda path: path.parent.name,
)
def test_every_example_passes_check(path):
    loaded = load(path)
    assert (loaded.problems, bool(loaded.automations)) == ((), True)


def test_every_link_leads_to_a_file_and_a_heading_that_exist():
    dead = []
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor and path.exists() else []
            anchors = {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
            if not path.exists() or (anchor and anchor not in anchors):
                dead.append(f"{page.name}: {target}#{anchor}")
    assert dead == []

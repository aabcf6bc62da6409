import asyncio
import base64
import json
import random

import jsonschema
import mcp
import pytest

from server.assistant.protocol import mcp_server
from storage.database import StoreError
from tests.support.model import call, finish
from tests.support.stdio import ECHO, HELD, Stdio, legacy
from tests.support.waiting import until

SCHEMA = {"type": "object", "properties": {f"key{n}": {"type": "array"} for n in range(500)}}
AGENTS = f"""
[assistant]
may_draft = true

[automations.private]
command = ["echo", "private"]
mode = "create_issue"

[automations.failing]
command = "echo broken >&2; exit 3"
expose = true

[automations.guarded]
command = ["true"]
approve = ["command"]
expose = true

[automations.report]
command = ["cat"]
mode = "create_issue"
expose = true

[automations.reader]
prompt = "Read."
model = "reader"
tools = ["crm.read"]
budget = {{ steps = 60 }}
expose = true

[automations.sprawling]
command = ["true"]
default_context = "{"語" * 30_000}"
expose = true
webhook.example = '{json.dumps({f"key{n}": ["value"] * 50 for n in range(500)})}'
webhook.schema = '{json.dumps(SCHEMA)}'
"""
WORDY = "".join(
    f'[automations.wordy-{n:02}]\ncommand = ["true"]\ndescription = "{"語" * 300}"\nexpose = true\n' for n in range(40)
)


@pytest.fixture(scope="module")
def served(shared_watchbill, model, shared_connector):
    text = ECHO + HELD + AGENTS + WORDY + model.toml("reader") + shared_connector.toml("crm")
    return shared_watchbill.configure(text).start()


@pytest.fixture(scope="module")
def session(served):
    return legacy(served)


@pytest.fixture(scope="module")
def tools(session):
    return {tool["name"]: tool for tool in session.ask("tools/list")["result"]["tools"]}


def size(reply):
    """In bytes, of which a token has at least one."""
    return len(json.dumps(reply, ensure_ascii=False, separators=(",", ":")).encode())


@pytest.mark.parametrize("mode", ["legacy", "auto"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_the_official_client_lists_runs_and_hears_progress(served, tmp_path, transport, mode):
    heard = []

    async def progress(number, total, message):
        heard.append(number)
        (tmp_path / "gate").touch()

    async with getattr(served, transport)(mode=mode) as client:
        assert (client.protocol_version == "2026-07-28") == (mode == "auto")
        assert "run_agent" in [tool.name for tool in (await client.list_tools()).tools]
        arguments = {"agent": "held", "context": str(tmp_path / "gate")}
        result = await client.call_tool("run_agent", arguments, progress_callback=progress)
    assert result.structured_content["status"] == "succeeded"
    assert json.loads(result.content[0].text) == result.structured_content
    assert heard
    assert heard == sorted(set(heard))


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18"])
def test_older_revisions_get_the_facts_as_text(served, version):
    old = Stdio(served)
    assert old.initialize(version)["result"]["protocolVersion"] == version
    assert json.loads(old.result("run_agent", agent="echo")["content"][0]["text"])["output"] == "hello"


def test_the_tools_are_flat_titled_honest_and_cheap(tools):
    paid = [{key: tool[key] for key in ("name", "description", "inputSchema")} for tool in tools.values()]
    assert size(paid) <= 4_400
    for name, tool in tools.items():
        assert tool["title"]
        assert tool["annotations"]["readOnlyHint"] == name.startswith(("list_", "get_"))
        for schema in (tool["inputSchema"], tool["outputSchema"]):
            jsonschema.Draft202012Validator.check_schema(schema)
            # Stricter clients take neither a list of types nor a schema that allows anything.
            assert not any(word in json.dumps(schema) for word in ("$ref", "oneOf", "allOf", '"type": [', "{}"))
        assert "anyOf" not in json.dumps(tool["inputSchema"])
        assert "anyOf" not in tool["outputSchema"]


def test_each_reply_fits_its_output_schema(session, tools):
    waiting = session.call("run_agent", agent="guarded")["run_id"]
    issue = session.call("run_agent", agent="report", context="A report.")["issue"]
    calls = [
        ("list_issues", {}),
        ("get_issue", {"issue": issue}),
        ("update_issue", {"issue": issue, "comment": "Read."}),
        ("list_agents", {}),
        ("list_agents", {"query": "sprawling"}),
        ("run_agent", {"agent": "failing"}),
        ("get_run", {"run_id": waiting, "steps": True}),
        ("list_runs", {}),
        ("cancel_run", {"run_id": waiting}),
    ]
    for name, arguments in calls:
        schema = tools[name]["outputSchema"]
        jsonschema.validate(session.call(name, **arguments), schema | {"additionalProperties": False})


def test_mangled_arguments_work(session):
    mangled = {"wait_seconds": "5", "dry_run": "False", "idempotency_key": None, "context": {"città": [1, None]}}
    run = session.call("run_agent", agent="echo", **mangled)
    assert (json.loads(run["output"]), run["dry_run"]) == ({"città": [1, None]}, False)
    assert session.call("run_agent", agent="echo", context=0, wait_seconds=3600)["output"] == "0"
    assert session.call("get_run", run_id=int(run["run_id"][1:]), steps="true", offset="")["steps"]
    assert len(session.call("list_runs", limit="1", status="", cursor=None)["runs"]) == 1


@pytest.mark.parametrize(
    ("tool", "arguments", "cure"),
    [
        ("run_agent", {"agent": "echo", "dryrun": True}, "Did you mean 'dry_run'?"),
        ("run_agent", {"agent": "echo", "contxt": None}, "Did you mean 'context'?"),
        ("run_agent", {"name": "echo"}, "needs the argument 'agent'"),
        ("run_agent", {"agent": "echo", "dry_run": "maybe"}, "'dry_run' is wrong"),
        ("run_agent", {"agent": "echo", "wait_seconds": "nan"}, "'wait_seconds' is wrong"),
        ("run_agent", {"agent": "ecoh"}, "'echo'"),
        ("run_agents", {}, "Did you mean 'run_agent'?"),
        ("list_agents", {"limit": -1}, "'limit' is wrong"),
        ("list_runs", {"status": "sucess"}, "succeeded"),
        ("list_runs", {"cursor": "nonsense"}, "cursor"),
        ("get_run", {"run_id": "r" + "9" * 30}, "list_runs"),
        ("run_agent", {"agent": "語" * 100_000}, "list_agents"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_a_tool_error_with_its_cure_and_starts_nothing(session, tool, arguments, cure):
    before = session.call("list_runs", limit=1)["runs"]
    message = session.mistake(tool, **arguments)
    assert cure in message
    assert size(message) < 20_000
    assert [run["run_id"] for run in session.call("list_runs", limit=1)["runs"]] == [run["run_id"] for run in before]


def test_an_unexposed_automation_looks_like_none(served, session):
    run_id = served.run("private")["run_id"]
    assert session.mistake("run_agent", agent="private") == session.mistake("run_agent", agent="privatx").replace(
        "privatx", "private"
    )
    for tool in ("get_run", "cancel_run"):
        assert session.mistake(tool, run_id=run_id) == session.mistake(tool, run_id="r99999").replace("r99999", run_id)


def test_a_run_that_outlasts_the_wait_says_to_call_get_run(session, tmp_path):
    run = session.call("run_agent", agent="held", context=str(tmp_path / "gate"), wait_seconds=0.05)
    assert "get_run" in run["hint"]
    (tmp_path / "gate").touch()
    done = session.call("get_run", run_id=run["run_id"], wait_seconds=50)
    assert done["status"] == "succeeded"
    assert "hint" not in done


def test_run_agent_returns_when_a_person_is_needed(session):
    run = session.call("run_agent", agent="guarded", wait_seconds=50)
    assert (run["status"], run["approval"]["tool"]) == ("awaiting_input", "command")
    assert session.call("cancel_run", run_id=run["run_id"])["status"] == "cancelled"


def test_a_repeated_idempotency_key_returns_the_first_run_across_connections(served, session):
    first = session.call("run_agent", agent="echo", idempotency_key="once")
    assert legacy(served).call("run_agent", agent="echo", idempotency_key="once")["run_id"] == first["run_id"]
    assert "idempotency_key" in session.mistake("run_agent", agent="echo", context="other", idempotency_key="once")


async def test_callers_at_once_each_get_their_own_result(served):
    async with served.stdio() as client:
        calls = (client.call_tool("run_agent", {"agent": "echo", "context": f"n{n}"}) for n in range(16))
        results = await asyncio.gather(*calls)
    assert [result.structured_content["output"] for result in results] == [f"n{n}" for n in range(16)]


@pytest.mark.parametrize(
    "text",
    ["語" * 30_000, "👩‍🔬" * 8_000, "\x01\\" * 15_000, base64.b64encode(random.Random(1).randbytes(60_000)).decode()],
    ids=["han", "emoji", "escapes", "base64"],
)
def test_long_output_comes_whole_in_pages_that_fit_in_any_script(session, text):
    pages = [session.call("run_agent", agent="echo", context=text)]
    while offset := pages[-1]["next_offset"]:
        assert f"offset={offset}" in pages[-1]["hint"]
        pages.append(session.call("get_run", run_id=pages[0]["run_id"], offset=offset))
    assert "".join(page["output"] for page in pages) == text
    assert max(map(size, pages)) < 20_000


def test_many_long_steps_come_in_pages_too(session, model):
    model.script("reader", *[call("crm__read", text="語" * 2_000)] * 20, finish())
    run_id = session.call("run_agent", agent="reader", wait_seconds=50)["run_id"]
    pages = [session.call("get_run", run_id=run_id, steps=True)]
    while step := pages[-1].get("next_step"):
        pages.append(session.call("get_run", run_id=run_id, from_step=step))
    steps = [step for page in pages for step in page["steps"]]
    numbers = [step["number"] for step in steps]
    assert numbers == list(range(numbers[0], numbers[-1] + 1))
    reads = [step for step in steps if step.get("tool") == "crm.read"]
    assert [(step["decision"], step["result"][:1]) for step in reads] == [("applied", "語")] * 20
    assert max(map(size, pages)) < 20_000


def test_an_assistant_reads_comments_on_and_moves_the_issues_of_exposed_agents_only(served, session):
    hidden = served.run("private")["issue"]
    number = session.call("run_agent", agent="report", context="All is well.")["issue"]
    listed = [issue["number"] for issue in session.call("list_issues", status="in_review")["issues"]]
    assert number in listed
    assert hidden not in listed
    assert "There is no issue" in session.mistake("get_issue", issue=hidden)
    assert "There is no issue" in session.mistake("update_issue", issue=hidden, status="done")

    assert session.call("update_issue", issue=f"#{number}", comment="Thanks.", status="done")["status"] == "done"
    thread = session.call("get_issue", issue=str(number))["comments"]
    assert "All is well." in thread[0]["text"]
    assert ("by-hand", "Thanks.") in [(comment["author"], comment["text"]) for comment in thread]


def test_a_follow_up_says_which_run_to_wait_for(session):
    number = session.call("run_agent", agent="report", context="First.")["issue"]
    issue = session.call("update_issue", issue=number, comment="Once more.", follow_up=True)
    run_id = issue["runs"][-1]["run_id"]
    assert run_id in issue["hint"]
    assert session.call("get_run", run_id=run_id, wait_seconds=50)["issue"] == number


def test_a_long_thread_comes_whole_in_pages(served, session):
    number = session.call("run_agent", agent="report", context="語" * 10_000)["issue"]
    for text in ("short", "長" * 8_000, "short again"):
        assert size(session.call("update_issue", issue=number, comment=text)) < 20_000
    pages = [session.call("get_issue", issue=number)]
    while (after := pages[-1]["next_after"]) is not None:
        pages.append(session.call("get_issue", issue=number, after=after, offset=pages[-1].get("next_offset")))
    texts = [comment["text"] for comment in served.call("issues.get", issue=number)["comments"]]
    assert "".join(comment["text"] for page in pages for comment in page["comments"]) == "".join(texts)
    assert max(map(size, pages)) < 20_000


def test_a_page_of_agents_shrinks_to_fit_and_skips_none(session):
    pages = [session.call("list_agents", limit=10_000)]
    while cursor := pages[-1]["next_cursor"]:
        pages.append(session.call("list_agents", cursor=cursor))
    names = [agent["name"] for page in pages for agent in page["agents"]]
    assert names == [
        "echo",
        "failing",
        "guarded",
        "held",
        "reader",
        "report",
        "sprawling",
        *(f"wordy-{n:02}" for n in range(40)),
    ]
    assert max(map(size, pages)) < 20_000


def test_an_agent_too_large_for_a_page_loses_its_example_before_its_schema(session):
    (agent,) = session.call("list_agents", query="sprawling")["agents"]
    assert agent["trigger"]["schema"] == SCHEMA
    assert "[cut]" in agent["trigger"]["example"]


def test_the_tool_list_follows_the_file(served, session):
    text = served.config.read_text()
    served.config.write_text(text.replace("may_draft = true", "may_draft = false"))
    until(lambda: "draft_agent" not in [tool["name"] for tool in session.ask("tools/list")["result"]["tools"]])
    assert "no tool" in session.mistake("draft_agent", name="x", description="x", prompt="x")


async def test_a_database_that_cannot_be_written_is_a_clear_tool_error(cores, monkeypatch):
    async def full(*arguments):
        raise StoreError("The disk is full.")

    async with cores.open(ECHO) as core, mcp.Client(mcp_server(core)) as client:
        with monkeypatch.context() as patch:
            patch.setattr(core.store.database, "write", full)
            result = await client.call_tool("run_agent", {"agent": "echo"})
    assert result.is_error
    assert "The disk is full." in result.content[0].text

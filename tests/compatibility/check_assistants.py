"""Real assistants, with a scripted model in place of their vendor's, list the agents and run one."""

import json
from pathlib import Path

from tests.support.instance import PROGRAM
from tests.support.model import API_KEY, say
from tests.support.model_replies import STREAMS, Raw, Reply, response
from tests.support.peers import peer

ANSWER = "The agent has greeted you."
CODEX = """
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {{ apps = false, plugins = false, remote_plugin = false, daemon_auto_start = false, daemon_updates = false }}

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
wire_api = "responses"
"""


CALLS = (("list_agents", "{}"), ("run_agent", '{"agent": "greet"}'))


def direct(model, prefix="", namespace=None):
    """Each call in turn, then the answer. Results are counted, since Claude Code joins the model's turns into one."""

    def turn(request):
        done = len(request.results)
        if done >= len(CALLS):
            return say(ANSWER)
        tool, arguments = CALLS[done]
        reply = Reply(calls=((f"call_{done}", prefix + tool, arguments),))
        if namespace is None:
            return reply
        body = response(reply, request.model)
        body["output"][0]["namespace"] = namespace
        return Raw(200, STREAMS["responses"](body), {"content-type": "text/event-stream"})

    model.script("scripted", turn)


def given_to(model):
    """The two results as the model read them. A program may put words of its own around each."""
    results = model.requests("scripted")[-1].results
    return [json.JSONDecoder().raw_decode(text, text.index("{"))[0] for text in results]


def test_openai_agents(stage, transport, model):
    direct(model)
    client = Path(__file__).with_name("agents_client.py")
    ended = stage.run(
        *(peer("openai-agents", "bin/python"), client, transport, PROGRAM, stage.url),
        OPENAI_BASE_URL=f"{model.url}/v1",
        OPENAI_API_KEY=API_KEY,
        OPENAI_AGENTS_DISABLE_TRACING="1",
    )
    assert ended.stdout.strip() == ANSWER
    stage.assert_works(*given_to(model), transport)


def test_claude_code(stage, transport, model):
    claude = ("node", peer("assistants", "node_modules/@anthropic-ai/claude-code/cli-wrapper.cjs"))
    stage.environment |= {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": API_KEY}
    stage.environment |= dict.fromkeys(
        ("DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"), "1"
    )
    del stage.environment["WATCHBILL_CONFIG"]  # the entry must be enough
    if transport == "stdio":
        stage.watchbill.cli("connect", "claude-code")
    else:
        header = f"Authorization: Bearer {stage.key}"
        stage.run(*claude, "mcp", "add", "--transport", "http", "watchbill", stage.url, "--header", header)
    direct(model, "mcp__watchbill__")

    ended = stage.run(*claude, "-p", "Greet me.", "--model", "scripted", "--allowedTools", "mcp__watchbill")

    assert ended.stdout.strip() == ANSWER
    stage.assert_works(*given_to(model), transport)


def test_codex(stage, transport, model):
    codex, settings = peer("assistants", "node_modules/.bin/codex"), stage.home / ".codex/config.toml"
    settings.parent.mkdir()
    settings.write_text(CODEX.format(url=model.url))
    del stage.environment["WATCHBILL_CONFIG"]
    if transport == "stdio":
        stage.watchbill.cli("connect", "codex")
    else:
        stage.run(codex, "mcp", "add", "watchbill", "--url", stage.url, "--bearer-token-env-var", "MCP_KEY")
    direct(model, namespace="mcp__watchbill")

    # Codex asks before a tool that is not read-only, and `exec` has nobody to ask.
    allowed = 'mcp_servers.watchbill.tools.run_agent.approval_mode="approve"'
    ended = stage.run(codex, "exec", "--skip-git-repo-check", "--config", allowed, "Greet me.")

    assert ended.stdout.strip() == ANSWER
    stage.assert_works(*given_to(model), transport)

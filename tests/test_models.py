"""Requests to a model through each of the three APIs, with the providers' real SDKs."""

import asyncio
import json
import socket
from itertools import pairwise
from types import SimpleNamespace

import pytest

from scheduler.agent.conversation import Call, Rejected
from scheduler.agent.models import Models
from scheduler.config.environment import Environment
from scheduler.config.settings import Model
from scheduler.errors import NotReady, Offline, Unreachable
from scheduler.processes import Processes
from tests.support.model import http_error
from tests.support.model_replies import HANG_UP, TRICKLE, Raw, Reply, chat_completion
from tests.support.running import agent, run

KEY = "sk-test-0123456789"
NAMES = {"anthropic": "claude-sonnet-5-6", "openai": "gpt-6.2-sol", "openai-compatible": "gpt-4o", "ollama": "qwen3:8b"}
SEARCH = SimpleNamespace(
    name="search",
    description="Search.",
    schema={"type": "object", "properties": {"query": {"type": "string"}, "filter": {"type": "object"}}},
)
LOOK = Reply("Looking.", (("c1", "search", '{"query": "größe",  "filter": {"b": 1.0, "a": null}}'),))

every_api = pytest.mark.parametrize("kind", ["anthropic", "openai", "openai-compatible"])


@pytest.fixture
async def connect(provider, tmp_path):
    async with Processes.open(None) as processes, Models.open(processes, tmp_path) as models:

        async def connect(kind="openai-compatible", **fields):
            fields = {"name": NAMES.get(kind, "some-model"), "base_url": provider.url, "api_key": KEY} | fields
            return await models.connect(Model(provider=kind, **fields), Environment.read(tmp_path / "config.toml"))

        yield connect


@pytest.fixture
def begin(connect):
    async def begin(kind="openai-compatible", **fields):
        conversation = (await connect(kind, **fields)).converse("Be brief.", [SEARCH])
        conversation.say("Start.")
        return conversation

    return begin


def ask(conversation, max_tokens=1000, timeout=60):
    return conversation.ask(max_tokens, timeout)


def history(request):
    return request.body.get("messages") or request.body["input"]


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        ("anthropic", "/v1/messages"),
        ("openai", "/responses"),
        ("openai-compatible", "/chat/completions"),
        ("ollama", "/chat/completions"),
        ("deepseek", "/chat/completions"),
    ],
)
async def test_a_turn_holds_the_models_text_and_calls(provider, begin, kind, path):
    provider.will(LOOK)
    turn = await ask(await begin(kind))

    assert (turn.text, turn.cut) == ("Looking.", False)
    assert [(call.name, call.arguments) for call in turn.calls] == [
        ("search", {"query": "größe", "filter": {"b": 1.0, "a": None}})
    ]
    [request] = provider.requests()
    assert request.path == path
    assert KEY in str(request.headers)
    assert all(text in request.raw for text in ("Be brief.", "Start.", "Search."))


@every_api
async def test_each_request_begins_with_the_one_before_and_a_recalled_run_sends_the_same_bytes(provider, begin, kind):
    provider.will(LOOK, Reply("Hm."), Reply("Done."), Reply("Done."))
    unbroken = await begin(kind)
    first = await ask(unbroken)
    unbroken.answer("c1", "search", "Found it.")
    second = await ask(unbroken)
    unbroken.say("Finish now.")
    await ask(unbroken)

    resumed = await begin(kind)
    assert resumed.recall(first.message) == first.calls
    resumed.answer("c1", "search", "Found it.")
    assert resumed.recall(second.message) == ()
    resumed.say("Finish now.")
    await ask(resumed)

    *requests, again = provider.requests()
    assert again.raw == requests[-1].raw
    for earlier, later in pairwise(requests):
        assert json.dumps(history(later)).startswith(json.dumps(history(earlier))[:-1] + ",")
        assert all(later.body.get(key) == earlier.body.get(key) for key in ("tools", "system", "instructions"))
    assert provider.connections == 1


@pytest.mark.parametrize(("kind", "mark"), [("anthropic", '"cache_control"'), ("openai", '"prompt_cache')])
async def test_prompt_caching_is_switched_on(provider, begin, kind, mark):
    provider.will(LOOK)
    await ask(await begin(kind))
    assert mark in provider.requests()[0].raw


@every_api
async def test_a_free_form_object_argument_stays_free(provider, begin, kind):
    provider.will(LOOK)
    await ask(await begin(kind))
    tools = json.dumps(provider.requests()[0].body["tools"])
    assert '"filter": {"type": "object"' in tools
    assert "additionalProperties" not in tools
    assert '"strict": true' not in tools


@every_api
async def test_a_reply_is_limited_to_the_budget_that_is_left_and_to_what_a_model_can_write(provider, begin, kind):
    provider.will(Reply("And so", cut=True), LOOK, LOOK)
    assert (await ask(await begin(kind), max_tokens=700)).cut
    await ask(await begin(kind), max_tokens=500_000)
    await ask(await begin(kind, max_tokens=20_000), max_tokens=500_000)
    small, large, chosen = (
        [v for k, v in request.body.items() if k.startswith("max_")] for request in provider.requests()
    )
    assert (small, chosen) == ([700], [20_000])
    assert large in ([8_000], [16_000])


@every_api
async def test_a_conversation_goes_on_after_an_empty_reply(provider, begin, kind):
    provider.will(Reply(), Reply("Sorry."))
    conversation = await begin(kind)
    turn = await ask(conversation)
    assert (turn.text, turn.calls) == ("", ())

    conversation.say("Call finish.")
    assert (await ask(conversation)).text == "Sorry."
    assert all(message["content"] for message in history(provider.requests()[1]))  # providers refuse an empty one


async def test_calls_with_no_id_or_the_same_id_get_their_own(provider, begin):
    sloppy = Reply(calls=[(call_id, "search", "{}") for call_id in ("a", "a", "", None, None)])
    provider.will(Raw(200, chat_completion(sloppy, "m")), Reply("Done."))
    conversation = await begin()
    turn = await ask(conversation)
    ids = [call.id for call in turn.calls]
    assert len(set(ids) - {""}) == 5

    for call in turn.calls:
        conversation.answer(call.id, call.name, "Nothing.")
    await ask(conversation)
    _, _, asked, *answers = history(provider.requests()[1])
    assert [call["id"] for call in asked["tool_calls"]] == [answer["tool_call_id"] for answer in answers] == ids


@pytest.mark.parametrize("raw", ['{"query": "unfinis', "[1]", '{"limit": NaN}', '{"q": "\\ud83d"}', "[" * 5000])
async def test_arguments_that_are_not_a_json_object_are_reported_and_do_not_spoil_the_next_request(
    provider, begin, raw
):
    provider.will(Reply(calls=[("c1", "search", raw)]), Reply("Sorry."))
    conversation = await begin()
    assert (await ask(conversation)).calls == (Call("c1", "search", None, raw),)
    conversation.answer("c1", "search", "That was not JSON.")
    assert (await ask(conversation)).text == "Sorry."


@pytest.mark.parametrize(("sent", "meant"), [("", {}), (None, {}), ({"query": "x"}, {"query": "x"})])
async def test_arguments_as_small_servers_send_them_are_understood(provider, begin, sent, meant):
    provider.will(Reply(calls=[("c1", "search", sent)]))
    assert (await ask(await begin())).calls[0].arguments == meant


@every_api
async def test_half_an_emoji_in_a_reply_can_be_stored(provider, begin, kind):
    provider.will(Reply("Done \ud83d", [("c1", "search", '{"query": "\ud83d"}')]))
    turn = await ask(await begin(kind))
    assert (turn.text, turn.calls[0].arguments) == ("Done ?", {"query": "?"})
    assert b"Done ?" in turn.message.encode()


@pytest.mark.parametrize("kind", ["anthropic", "openai"])
async def test_cached_input_counts_in_dollars_but_not_in_tokens(provider, begin, kind):
    provider.will(*(Reply("Hi.", usage=usage) for usage in [(100, 0, 10), (9100, 9000, 10), (9100, 0, 10)]))
    short, cached, uncached = [await ask(await begin(kind)) for _ in range(3)]
    assert (cached.input_tokens, cached.output_tokens) == (short.input_tokens, short.output_tokens) == (100, 10)
    assert 0 < short.usd < cached.usd < uncached.usd


@pytest.mark.parametrize(("kind", "name"), [("openai-compatible", "gpt-4o"), ("ollama", "qwen3:8b"), ("openai", "new")])
async def test_an_unknown_price_is_none(provider, begin, kind, name):
    provider.will(LOOK, LOOK)
    assert [(await ask(await begin(kind, name=name))).usd for _ in range(2)] == [None, None]


@pytest.mark.parametrize(
    ("price", "usd"),
    [
        ({"input": 2, "output": 50}, 0.0025),
        ({"input": 2, "cached_input": 1, "output": 50}, 0.0021),
        ({"input": 0, "output": 0}, 0),
    ],
)
async def test_the_owners_price_wins_over_the_published_one(provider, begin, price, usd):
    provider.will(Reply("Hi.", usage=(1000, 400, 10)))
    assert (await ask(await begin("anthropic", usd_per_million=price))).usd == usd


@pytest.mark.parametrize("usage", [None, (0, 0, 0)])
async def test_tokens_that_a_provider_does_not_report_are_estimated(provider, begin, usage):
    provider.will(Reply("word " * 1000, usage=usage), Reply("Done.", usage=usage))
    conversation = await begin(usd_per_million={"input": 1, "output": 1})
    first = await ask(conversation)
    conversation.say("word " * 2000)
    second = await ask(conversation)
    assert 1000 <= first.output_tokens <= 2000
    assert 3000 <= second.input_tokens <= 6000
    assert second.usd > 0.003


@every_api
async def test_a_passing_failure_is_not_retried_here_and_the_same_request_can_be_made_again(provider, begin, kind):
    provider.will(http_error(429, 7, "Slow down"), Raw(502, "<h1>Bad gateway</h1>" * 999), HANG_UP)
    conversation = await begin(kind)
    for count, (words, retry_after) in enumerate([("Slow down", 7), ("Bad gateway", None), ("not answering", None)], 1):
        with pytest.raises(Unreachable, match=words) as caught:
            await ask(conversation)
        assert (caught.value.retry_after, len(provider.requests())) == (retry_after, count)
        assert not isinstance(caught.value, Offline)
        assert len(str(caught.value)) < 700

    provider.will(LOOK)
    await ask(conversation)
    assert len({request.raw for request in provider.requests()}) == 1


@every_api
async def test_a_provider_that_trickles_runs_into_the_timeout(provider, begin, kind):
    provider.will(TRICKLE)
    with pytest.raises(Unreachable, match="did not answer within"):
        await ask(await begin(kind), timeout=0.1)


async def test_a_server_that_is_not_running_is_offline(begin):
    with socket.socket() as unopened:
        unopened.bind(("127.0.0.1", 0))
        with pytest.raises(Offline, match=r"openai-compatible:gpt-4o at 127\.0\.0\.1:"):
            await ask(await begin(base_url=f"http://127.0.0.1:{unopened.getsockname()[1]}"))


@pytest.mark.parametrize(
    ("kind", "reply", "error", "words"),
    [
        ("anthropic", http_error(401, message=f"Bad key {KEY}"), NotReady, r"Bad key \[key\].*Check its api_key"),
        ("openai", http_error(404, message="No such model", code="model_not_found"), NotReady, "Check its name"),
        ("openai", http_error(429, message="Quota exceeded", code="insufficient_quota"), NotReady, "out of credit"),
        (
            "anthropic",
            http_error(
                400, message="Your credit balance is too low to access the Anthropic API.", code="invalid_request_error"
            ),
            NotReady,
            "out of credit",
        ),
        ("anthropic", http_error(529, message="Overloaded", code="overloaded_error"), Unreachable, "Overloaded"),
        ("openai", http_error(400, message="Too long", code="context_length_exceeded"), Rejected, "no longer fits"),
        ("ollama", http_error(400, message="It does not support tools"), Rejected, "does not support tools"),
        ("openai-compatible", Raw(200, "<html>Welcome</html>"), Rejected, "base_url"),
        ("openai-compatible", Raw(200, {"hello": 1}), Rejected, "base_url"),
        ("openai-compatible", Raw(200, chat_completion(LOOK, "m") | {"choices": []}), Unreachable, "not answering"),
        ("openai", Raw(200, "<html>Welcome</html>"), Unreachable, "Welcome"),
        ("openai", Raw(200, {"hello": 1}), Rejected, "base_url"),
        ("anthropic", Raw(200, "<html>Welcome</html>"), Unreachable, "Welcome"),
        ("anthropic", Raw(200, {"hello": 1}), Rejected, "base_url"),
    ],
)
async def test_a_failure_says_whether_waiting_can_help_and_what_to_do(provider, begin, kind, reply, error, words):
    provider.will(reply)
    with pytest.raises(error, match=words):
        await ask(await begin(kind))


async def test_a_refusal_fails_the_run_and_its_tokens_are_counted(cores, model):
    body = chat_completion(Reply(), "m")
    body["choices"][0]["message"]["refusal"] = "I will not."
    model.script("job", Raw(200, body))
    async with cores.open(agent(model)) as core:
        ended = await run(core, "job")
    assert (ended.status, ended.reason, ended.output) == ("failed", "model_error", None)
    assert "declined: I will not" in ended.message
    assert (ended.usage.input_tokens, ended.usage.output_tokens) == (100, 10)


@pytest.mark.parametrize("kind", ["openai-compatible", "ollama", "vllm", "litellm"])
async def test_openais_credentials_never_go_to_another_server(provider, begin, monkeypatch, kind):
    for variable in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(variable, "for-openai-only")
    provider.will(LOOK)
    await ask(await begin(kind, api_key=None))
    assert "for-openai-only" not in str(provider.requests()[0].headers)


async def test_a_key_that_is_corrected_in_the_env_file_is_used_at_once(provider, connect, tmp_path, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    provider.will(http_error(401, message="Bad key"), Reply("Yes."))
    (tmp_path / ".env").write_text("ANTHROPIC_API_KEY=mistyped-key\n")
    with pytest.raises(NotReady, match=f"Check ANTHROPIC_API_KEY in {tmp_path / '.env'}"):
        await (await connect("anthropic", api_key=None)).probe()

    (tmp_path / ".env").write_text(f"ANTHROPIC_API_KEY={KEY}\n")
    await (await connect("anthropic", api_key=None)).probe()
    assert KEY in str(provider.requests()[1].headers)


async def test_runs_that_start_together_share_one_client_and_connecting_asks_nothing(provider, connect):
    links = await asyncio.gather(*(connect() for _ in range(5)))
    assert len({link.endpoint for link in links}) == 1
    assert not provider.connections

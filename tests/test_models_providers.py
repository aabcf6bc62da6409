"""What is known about a model before it is called: its key, its address and what must be installed."""

import os
import subprocess
import sys
from importlib.util import find_spec
from unittest import mock

import pytest

from scheduler.agent import providers
from scheduler.agent.models import Models
from scheduler.config.environment import Environment
from scheduler.config.providers import PROVIDERS
from scheduler.config.settings import Model
from scheduler.errors import NotReady
from scheduler.processes import Processes


@pytest.fixture
def environment(tmp_path):
    def environment(text=""):
        (tmp_path / ".env").write_text(text)
        return Environment.read(tmp_path / "config.toml")

    with mock.patch.dict(os.environ, {"PATH": str(tmp_path)}, clear=True):
        yield environment


@pytest.fixture
async def models(tmp_path):
    async with Processes.open(None) as processes, Models.open(processes, tmp_path) as models:
        yield models


def test_no_sdk_is_imported_until_a_model_is_used():
    code = (
        "import sys, pathlib, scheduler.agent.models, scheduler.agent.conversation, server.cli.login\n"
        "from scheduler.agent import providers\n"
        "providers.found(providers.Environment.read(pathlib.Path('/nowhere/config.toml')))\n"
        "print(*sorted({'pydantic_ai', 'openai', 'anthropic', 'claude_agent_sdk'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", code], env={"OPENAI_API_KEY": "x"}, capture_output=True, check=True)
    assert done.stdout == b"\n"


@pytest.mark.parametrize(
    ("fields", "dotenv", "words"),
    [
        ({"provider": "anthropic"}, "", r"ANTHROPIC_API_KEY.* /.*\.env"),
        ({"provider": "openai"}, "OPENAI_API_KEY=\n", r"OPENAI_API_KEY.* /.*\.env"),
        ({"provider": "openai"}, "OPENAI_API_KEY=“sk-pasted”\n", r"characters that no key has. Correct OPENAI_API_KEY"),
        ({"provider": "openai", "api_key": "${MY_KEY}"}, "OPENAI_API_KEY=other\n", r"MY_KEY.*\.env"),
        ({"provider": "ollama"}, "OLLAMA_BASE_URL=127.0.0.1:11434\n", "starts with http://"),
        ({"provider": "vllm"}, "", "needs a base_url"),
        ({"provider": "openai-chatgpt"}, "", "watchbill login chatgpt"),
        ({"provider": "cohere"}, "CO_API_KEY=key\n", r"pydantic-ai-slim\[cohere\]"),
        ({"provider": "google"}, "GEMINI_API_KEY=key\n", r"pydantic-ai-slim\[google\]"),
    ],
)
async def test_what_is_missing_is_named_with_its_cure(
    models, environment, tmp_path, monkeypatch, fields, dotenv, words
):
    for absent in ("cohere", "google"):
        monkeypatch.setitem(sys.modules, absent, None)
    model = Model(name="some-model", **fields)
    with pytest.raises(NotReady, match=words) as caught:
        await models.connect(model, environment(dotenv))
    assert providers.missing(model, environment(dotenv), tmp_path) == str(caught.value)


async def test_every_provider_that_needs_no_extra_is_set_up_from_the_env_file_alone(models, environment):
    before = dict(os.environ)
    for name, provider in PROVIDERS.items():
        if provider.sdk in ("openai", "anthropic") and not provider.sign_in:
            dotenv = "OPENAI_API_VERSION=2026-01-01\n" + "".join(f"{key}=the-key\n" for key in provider.keys[-1:])
            model = Model(provider=name, name="maker/some-model", base_url="http://127.0.0.1:9")
            sdk = (await models.connect(model, environment(dotenv))).endpoint.client.provider.client
            assert (name, sdk.api_key) == (name, "the-key" if provider.keys else "none")
            assert (name, sdk.base_url.host, sdk.max_retries) == (name, "127.0.0.1", 0)
    assert dict(os.environ) == before


def test_the_models_that_would_work_here_are_found_best_first(environment, tmp_path):
    assert providers.found(environment("OPENAI_API_KEY=\n")) == []
    for program in ("ollama", "claude", "openai"):
        (tmp_path / program).touch(0o700)
    subscription = ["claude-agent:claude-sonnet-5-6"] if find_spec("claude_agent_sdk") else []
    assert providers.found(environment()) == [*subscription, "ollama:qwen3:8b"]
    assert providers.found(environment("OPENAI_API_KEY=a\nANTHROPIC_API_KEY=b\n"))[:2] == [
        "anthropic:claude-sonnet-5-6",
        "openai:gpt-6.2-sol",
    ]

"""The model providers, and what each needs."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Provider:
    keys: tuple[str, ...] = ()  # the variables that usually hold its key; none if it can do without one
    extra: str = "openai"  # the extra of pydantic-ai-slim that installs its SDK
    sdk: str = "openai"
    url_variable: str | None = None
    default_url: str | None = None
    url_argument: str = "base_url"
    needs_url: bool = False
    option: tuple[str, str] | None = None  # one more argument of its client, and the variable that holds it
    program: str | None = None
    sign_in: str | None = None  # the command that signs in, where there is no key
    max_tokens: int = 16_000  # per reply. Servers refuse a request that asks for more than their model can write
    suggested: str | None = None  # the model that `init` offers


# In the order in which `init` prefers them.
PROVIDERS = {
    "anthropic": Provider(
        ("ANTHROPIC_API_KEY",),
        "anthropic",
        "anthropic",
        url_variable="ANTHROPIC_BASE_URL",
        suggested="claude-sonnet-5-6",
    ),
    "openai": Provider(("OPENAI_API_KEY",), url_variable="OPENAI_BASE_URL", suggested="gpt-6.2-sol"),
    "claude-agent": Provider(
        (),
        "claude-agent",
        "claude_agent_sdk",
        program="claude",
        sign_in="claude auth login",
        suggested="claude-sonnet-5-6",
    ),
    "openai-chatgpt": Provider(sign_in="watchbill login chatgpt"),
    "openai-compatible": Provider(needs_url=True, max_tokens=8_000),
    "ollama": Provider(
        url_variable="OLLAMA_BASE_URL", default_url="http://127.0.0.1:11434/v1", max_tokens=8_000, suggested="qwen3:8b"
    ),
    "alibaba": Provider(("ALIBABA_API_KEY", "DASHSCOPE_API_KEY"), max_tokens=8_000),
    "azure": Provider(
        ("AZURE_OPENAI_API_KEY",),
        url_variable="AZURE_OPENAI_ENDPOINT",
        url_argument="azure_endpoint",
        needs_url=True,
        option=("api_version", "OPENAI_API_VERSION"),
    ),
    "bedrock": Provider(
        ("AWS_BEARER_TOKEN_BEDROCK",), "bedrock", "boto3", option=("region_name", "AWS_REGION"), max_tokens=8_000
    ),
    "cerebras": Provider(("CEREBRAS_API_KEY",)),
    "cohere": Provider(("CO_API_KEY",), "cohere", "cohere", max_tokens=4_000),
    "crusoe": Provider(("CRUSOE_API_KEY",)),
    "deepseek": Provider(("DEEPSEEK_API_KEY",), max_tokens=8_000),
    "fireworks": Provider(("FIREWORKS_API_KEY",), max_tokens=4_000),
    "google": Provider(("GOOGLE_API_KEY", "GEMINI_API_KEY"), "google", "google.genai"),
    "groq": Provider(("GROQ_API_KEY",), "groq", "groq", max_tokens=8_000),
    "heroku": Provider(("HEROKU_INFERENCE_KEY",), max_tokens=4_000),
    "huggingface": Provider(("HF_TOKEN",), "huggingface", "huggingface_hub", max_tokens=8_000),
    "litellm": Provider(url_argument="api_base", needs_url=True, max_tokens=8_000),
    "meta": Provider(("META_API_KEY",)),
    "mistral": Provider(("MISTRAL_API_KEY",), "mistral", "mistralai"),
    "moonshotai": Provider(("MOONSHOTAI_API_KEY",)),
    "nebius": Provider(("NEBIUS_API_KEY",), max_tokens=8_000),
    "openrouter": Provider(("OPENROUTER_API_KEY",)),
    "ovhcloud": Provider(("OVHCLOUD_API_KEY",), max_tokens=8_000),
    "sambanova": Provider(("SAMBANOVA_API_KEY",), max_tokens=4_000),
    "together": Provider(("TOGETHER_API_KEY",), max_tokens=8_000),
    "vercel": Provider(("VERCEL_AI_GATEWAY_API_KEY",)),
    "vllm": Provider(needs_url=True, max_tokens=8_000),
    "xai": Provider(("XAI_API_KEY",), "xai", "xai_sdk"),
    "zai": Provider(("ZAI_API_KEY",)),
}

"""Everything in the file but the automations."""

from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from scheduler.config.automation import DEFAULT_OCCASIONS, Budget, DailyBudget
from scheduler.config.fields import Amount, ByName, Count, Many, Scalar, Stored, Table, Trimmed, obeys
from scheduler.config.providers import PROVIDERS
from scheduler.config.values import Effect, Mode, Occasion, Word, fixed_word, nearest
from scheduler.errors import NotReady

DEFAULT_PROJECT = "default"


def _as_address(value: object) -> str:
    host, _, port = str(value).strip().removeprefix("http://").rstrip("/").rpartition(":")
    bare_ipv6 = ":" in host and not (host.startswith("[") and host.endswith("]"))
    if not (port.isascii() and port.isdigit() and int(port) < 65536) or bare_ipv6 or "/" in host:
        raise ValueError(f'{value!r} is not a host and a port. Write it like "127.0.0.1:8470" or "[::1]:8470".')
    return f"{host or '127.0.0.1'}:{int(port)}"


def _check_url(url: str) -> None:
    if not url.lower().startswith(("http://", "https://", "${")):
        raise ValueError("It must be a URL that starts with https:// or http://.")


def _as_public_url(url: str) -> str:
    parts = urlsplit(url)
    if not parts.hostname or parts.port == 0 or parts.query or parts.fragment or "@" in parts.netloc:
        raise ValueError('It must be a plain address, such as "https://agents.example.com".')
    if path := parts.path.rstrip("/"):
        raise ValueError(f"Watchbill needs a host name of its own, and adds /mcp itself. Leave out '{path}'.")
    return f"{parts.scheme}://{parts.netloc.lower()}"


def _as_provider(name: str) -> str:
    provider = fixed_word(name).replace("_", "-")
    if provider not in PROVIDERS:
        raise ValueError(
            f"There is no model provider '{name}'.{nearest(name, PROVIDERS)} "
            "For a server that speaks OpenAI's API, use 'openai-compatible' with a base_url."
        )
    return provider


Url = Annotated[Trimmed, obeys(_check_url)]


class Temporal(Table):
    address: Trimmed = "127.0.0.1:7233"
    namespace: Trimmed = "default"
    api_key: Trimmed | None = Field(None, repr=False)
    tls_cert: Trimmed | None = None
    tls_key: Trimmed | None = None
    tls_ca: Trimmed | None = None

    @model_validator(mode="after")
    def _pair(self) -> Self:
        if bool(self.tls_cert) != bool(self.tls_key):
            raise ValueError("A client certificate needs both tls_cert and tls_key. Give both, or neither.")
        return self


class InstanceBudget(DailyBudget):
    usd: Amount = 20
    tokens: Count = 20_000_000


class ServerKeys(Table):
    listen: Annotated[str, BeforeValidator(_as_address, json_schema_input_type=str | int)] = "127.0.0.1:8470"
    public_url: Annotated[Url, AfterValidator(_as_public_url)] | None = None
    heartbeat_url: Url | None = Field(None, repr=False)
    slots: Count = 8
    observe_only: bool = False
    daily_budget: InstanceBudget = Field(default_factory=InstanceBudget)
    database_url: Trimmed | None = Field(None, repr=False)
    temporal: Temporal = Field(default_factory=Temporal)


class Server(ServerKeys):
    """`${NAME}` is still to be expanded in heartbeat_url, database_url and temporal.api_key, and nowhere else."""

    data_dir: Path
    keep_runs: float | None = None  # None is for ever

    @property
    def host(self) -> str:
        return self.listen.rpartition(":")[0].strip("[]")

    @property
    def port(self) -> int:
        return int(self.listen.rpartition(":")[2])


class Defaults(Table):
    model: str | None = None
    mode: Mode | None = None  # None leaves it to the kind of automation
    budget: Budget = Field(default_factory=Budget)
    patience: float | None = None
    sets_patience: bool = False  # if not, the trigger decides
    notify: tuple[str, ...] = ()
    notify_on: tuple[Occasion, ...] = DEFAULT_OCCASIONS


class Price(Table):
    """Dollars per million tokens."""

    input: Amount
    output: Amount
    cached_input: Amount | None = None  # None costs as much as other input


class Model(Table):
    provider: Annotated[str, AfterValidator(_as_provider)]
    name: Trimmed
    base_url: Url | None = None
    api_key: str | None = Field(None, repr=False)
    usd_per_million: Price | None = None
    max_tokens: Count | None = None  # of one reply


class Transport(Word):
    STDIO = "stdio"
    HTTP = "http"


def _as_transport(value: object) -> object:
    word = fixed_word(str(value))
    if word == "sse":
        raise ValueError(
            "The older HTTP+SSE transport is not supported. Use the server's streamable HTTP url, often /mcp, "
            "and remove type."
        )
    return "http" if word in ("streamable_http", "streamablehttp") else value


class Connector(Table):
    """An MCP server, with the keys of an `mcpServers` entry."""

    type: Annotated[Transport, BeforeValidator(_as_transport, json_schema_input_type=str)] | None = None
    command: Trimmed | None = None
    args: Many[Scalar] = ()
    env: ByName[Scalar] = Field(default_factory=dict, repr=False)
    cwd: Trimmed | None = None
    url: Url | None = None
    headers: ByName[Scalar] = Field(default_factory=dict, repr=False)
    effects: ByName[Effect] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("A connector needs either a command to start or a url to call. Give one of the two.")
        way, foreign = ("command", ("headers",)) if self.command else ("url", ("args", "env", "cwd"))
        if stray := [key for key in foreign if getattr(self, key)]:
            raise ValueError(f"A connector with a {way} has no use for {' or '.join(stray)}. Remove it.")
        if self.type and (self.type is Transport.STDIO) != bool(self.command):
            raise ValueError(f"The type '{self.type}' does not go with a {way}. Remove type.")
        return self


class Project(Table):
    description: str = ""
    knowledge: tuple[Path, ...] = ()


class Assistant(Table):
    may_draft: bool = False
    may_grant: Many[Trimmed] = ()


class Settings(Stored):
    folder: Path
    server: Server
    defaults: Defaults = Field(default_factory=Defaults)
    models: ByName[Model] = Field(default_factory=dict)
    connectors: ByName[Connector] = Field(default_factory=dict)
    channels: ByName[str] = Field(default_factory=dict, repr=False)
    projects: ByName[Project] = Field(default_factory=lambda: {DEFAULT_PROJECT: Project()})
    assistant: Assistant = Field(default_factory=Assistant)

    def model(self, reference: str | None) -> Model:
        """The model that a name under [models], or a `provider:name`, stands for."""
        if reference is None:
            raise NotReady('No model is set. Add model = "provider:name" under [defaults], or to the automation.')
        if reference in self.models:
            return self.models[reference]
        provider, _, name = reference.partition(":")
        if not name.strip():
            raise NotReady(
                f"There is no model '{reference}'.{nearest(reference, self.models)} "
                'Use a name under [models], or "provider:name", such as "ollama:qwen3:8b".'
            )
        try:
            return Model(provider=_as_provider(provider), name=name)
        except ValueError as error:
            raise NotReady(str(error)) from None

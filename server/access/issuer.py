"""The address under which this instance is an OAuth server, and what it publishes there."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from pydantic import AnyUrl, JsonValue, ValidationError

from scheduler.service.core import Core
from server.origins import LOOPBACK

SCOPE = "agents"
MCP_PATH = "/mcp"
RESOURCE_DOCUMENT = "/.well-known/oauth-protected-resource"
SERVER_DOCUMENT = "/.well-known/oauth-authorization-server"


@dataclass(frozen=True, slots=True)
class Issuer:
    url: str

    @classmethod
    def of(cls, core: Core) -> "Issuer | None":
        """None while OAuth is off. It is worked out for each request, since `public_url` can change meanwhile."""
        return cls.at(core.base_url or "")

    @classmethod
    def at(cls, address: str) -> "Issuer | None":
        url = _canonical(address)
        parts = urlsplit(url)
        if parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in LOOPBACK):
            return cls(url)
        return None

    @property
    def audience(self) -> str:
        return self.url + MCP_PATH

    def serves(self, resource: str | None) -> bool:
        """Whether a client that asks for `resource` means this server. Older clients name none, or the bare origin."""
        return not resource or _canonical(resource) in (self.audience, self.url)

    def resource_document(self, path: str) -> dict[str, JsonValue]:
        return {
            "resource": self.url + path,
            "resource_name": "Watchbill",
            "authorization_servers": [self.url],
            "scopes_supported": [SCOPE],
            "bearer_methods_supported": ["header"],
        }

    def server_document(self) -> dict[str, JsonValue]:
        methods: JsonValue = ["client_secret_post", "client_secret_basic", "none"]
        return {
            "issuer": self.url,
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
            "registration_endpoint": f"{self.url}/register",
            "revocation_endpoint": f"{self.url}/revoke",
            "scopes_supported": [SCOPE, "offline_access"],
            "response_types_supported": ["code"],
            "response_modes_supported": ["query"],
            "grant_types_supported": ["authorization_code", "refresh_token"],
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": methods,
            "revocation_endpoint_auth_methods_supported": methods,
            "client_id_metadata_document_supported": True,
            "authorization_response_iss_parameter_supported": True,
        }


def _canonical(address: str) -> str:
    """As clients spell it: a lower-case ASCII host and no default port. Empty if it is no URL."""
    try:
        return str(AnyUrl(address)).rstrip("/")
    except ValidationError:
        return ""

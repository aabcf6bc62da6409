"""What is kept of an OAuth client, and where it may have a code sent."""

from mcp.shared.auth import InvalidRedirectUriError, OAuthClientInformationFull
from pydantic import AnyUrl

from scheduler.errors import Refusal
from server.access.issuer import SCOPE
from server.origins import LOOPBACK

LONGEST_TITLE = 80
# Desktop apps have schemes of their own, such as cursor:. These are the ones that a browser handles itself.
BROWSER_SCHEMES = frozenset(
    {"about", "blob", "data", "file", "filesystem", "ftp", "javascript", "vbscript", "ws", "wss"}
)


class Client(OAuthClientInformationFull):
    """The SDK compares secrets in the clear, so to it every client is public; `Authenticator` checks the hash."""

    token_endpoint_auth_method: str | None = "none"
    secret_hash: str | None = None

    @classmethod
    def admit(cls, claimed: OAuthClientInformationFull, secret_hash: str | None = None) -> "Client":
        """Keep the little that is needed of what a client says about itself."""
        if not claimed.redirect_uris:
            raise Refusal("The client names no redirect_uris.")
        for uri in claimed.redirect_uris:
            if not _safe(uri):
                raise Refusal(
                    f"A code cannot be sent to {uri}. A redirect URI must use HTTPS, HTTP on loopback or an app's own "
                    "scheme, and have no user name or fragment."
                )
        title = "".join(filter(str.isprintable, claimed.client_name or "")).strip()[:LONGEST_TITLE]
        return cls(
            client_id=claimed.client_id, client_name=title, redirect_uris=claimed.redirect_uris, secret_hash=secret_hash
        )

    def validate_scope(self, requested_scope: str | None) -> list[str]:
        """Scopes decide nothing here, the admin's choice of automations does. So a client gets those it names."""
        return (requested_scope or "").split() or [SCOPE]

    def validate_redirect_uri(self, redirect_uri: AnyUrl | None) -> AnyUrl:
        if redirect_uri is None:
            return super().validate_redirect_uri(None)
        if _safe(redirect_uri) and _identity(redirect_uri) in map(_identity, self.redirect_uris or ()):
            return redirect_uri
        raise InvalidRedirectUriError(f"The client has not registered the redirect URI {redirect_uri}.")


def on_loopback(uri: AnyUrl) -> bool:
    return uri.scheme == "http" and (uri.host or "").strip("[]") in LOOPBACK


def _safe(uri: AnyUrl) -> bool:
    if uri.fragment is not None or uri.username or uri.password:
        return False
    return on_loopback(uri) if uri.scheme == "http" else uri.scheme not in BROWSER_SCHEMES


def _identity(uri: AnyUrl) -> tuple[object, ...]:
    """A program on the admin's machine listens on whichever port is free (RFC 8252, section 7.3)."""
    return uri.scheme, uri.host, None if on_loopback(uri) else uri.port, uri.path or "/", uri.query

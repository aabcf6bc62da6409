"""OAuth for remote connectors. A person signs in once; the SDK then keeps the tokens fresh."""

from pathlib import Path

from mcp.client.oauth import AuthorizationHandler, FileOAuthStore, OAuthApp, UserAuth

from scheduler.tools.endpoints import Address


def uses_oauth(address: Address) -> bool:
    """Not when the owner gave credentials, which the SDK would replace."""
    in_url = "@" in address.url.partition("//")[2].partition("/")[0]
    return not in_url and all(name.lower() != "authorization" for name, _ in address.headers)


def authorization(name: str, url: str, data_dir: Path, ask: AuthorizationHandler | None = None) -> UserAuth:
    """The tokens of one connector at one URL. Without `ask`, a request that needs a person fails instead."""
    # The file is its owner's alone, and is read for each request, so a running daemon sees a new sign-in at once.
    # A key to encrypt it with would have to lie beside it.
    store = FileOAuthStore(data_dir, encryption_key=None)
    return OAuthApp("Watchbill", store=store, authorization_handler=ask).auth(url, user_id="owner", account=name)

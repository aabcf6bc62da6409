"""OAuth for remote connectors. A person signs in once; the SDK then keeps the tokens fresh."""

from pathlib import Path

from mcp.client.oauth import AuthorizationHandler, FileOAuthStore, OAuthApp, StoreKey, UserAuth

from scheduler.config.secrets import note_sign_in
from scheduler.tools.endpoints import Address


class _Store(FileOAuthStore):
    """Every token passes here before it is sent, and a server may repeat it in an answer."""

    async def get(self, key: StoreKey) -> str | None:
        value = await super().get(key)
        note_sign_in(str(key), value or "")
        return value

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None) -> bool:
        note_sign_in(str(key), value or "")
        return await super().compare_and_set(key, expected, value, ttl)


def uses_oauth(address: Address) -> bool:
    """Not when the owner gave credentials, which the SDK would replace."""
    in_url = "@" in address.url.partition("//")[2].partition("/")[0]
    return not in_url and all(name.lower() != "authorization" for name, _ in address.headers)


def authorization(name: str, url: str, data_dir: Path, ask: AuthorizationHandler | None = None) -> UserAuth:
    """The tokens of one connector at one URL. Without `ask`, a request that needs a person fails instead."""
    # The file is its owner's alone, and is read for each request, so a running daemon sees a new sign-in at once.
    # A key to encrypt it with would have to lie beside it.
    store = _Store(data_dir, encryption_key=None)
    return OAuthApp("Watchbill", store=store, authorization_handler=ask).auth(url, user_id="owner", account=name)

"""Which Host and Origin headers are ours. This is what stops a web page from reaching the daemon through a browser."""

from functools import lru_cache

from pydantic import AnyHttpUrl

LOOPBACK = frozenset(("localhost", "127.0.0.1", "::1"))
ASSISTANTS = frozenset(("claude.ai", "claude.com", "chatgpt.com", "chat.openai.com"))


@lru_cache(maxsize=64)
def _origin(url: str) -> tuple[str, str, int] | None:
    """Scheme, host and port as a browser spells them: in small letters, and in punycode."""
    try:
        parts = AnyHttpUrl(url)
    except ValueError:
        return None
    return parts.scheme, (parts.host or "").strip("[]"), parts.port or 0


def host_allowed(host: str, addresses: tuple[str, ...], public_url: str | None) -> bool:
    """Any port will do, since tunnels and containers map ports. It is the name that DNS rebinding has to borrow."""
    asked = _origin(f"http://{host}")
    if asked is None or not {*"/\\?#@"}.isdisjoint(host):
        return False
    public = _origin(public_url) if public_url else None
    return asked[1] in LOOPBACK or asked[1] in addresses or (public is not None and asked[1] == public[1])


def origin_allowed(origin: str, host: str, public_url: str | None, for_assistants: bool) -> bool:
    """Our own pages; and, on a path that takes no cookie, the assistants' sites and tools on this machine."""
    sender = _origin(origin)
    if sender is None:
        return False
    public = _origin(public_url) if public_url else None
    if sender == public:
        return True
    scheme, name, port = sender
    if for_assistants and (name in LOOPBACK or (name in ASSISTANTS and (scheme, port) == ("https", 443))):
        return True
    # The plain HTTP twin of an HTTPS address is someone else's page.
    return sender == _origin(f"http://{host}") and not (public and public[:2] == ("https", name))

"""What a child process may learn from this machine's environment. Standard library only, so the bridge can use it."""

import os

_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_LOCALE = ("LANG", "LANGUAGE", "TZ")
_INHERITED = frozenset(("PATH", "HOME", *_LOCALE, *_PROXIES, *map(str.lower, _PROXIES), *_CERTIFICATES))


def minimal_environment() -> dict[str, str]:
    """PATH, HOME and the locale, proxy and certificate settings. Keys stay behind."""
    return {name: os.environ[name] for name in os.environ if name in _INHERITED or name.startswith("LC_")}

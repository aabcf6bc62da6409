"""Whether `public_url` answers the way claude.ai and ChatGPT need it to, asked from outside as they would."""

import httpx2
from mcp.shared.auth import OAuthMetadata, ProtectedResourceMetadata
from pydantic import ValidationError

from server.access.issuer import MCP_PATH, RESOURCE_DOCUMENT, SERVER_DOCUMENT, Issuer

PATIENCE = 10.0
PROXY_CURE = "Have the proxy pass every path to Watchbill unchanged, with no sign-in or bot check of its own."
HOST_CURE = "Have the proxy pass the Host header on, and see that the daemon has this public_url."


async def public_url_problems(url: str) -> list[str]:
    issuer = Issuer.at(url)
    if issuer is None:
        return [f"public_url is {url}, and OAuth needs HTTPS. Keys work, but claude.ai and ChatGPT cannot connect."]
    try:
        async with httpx2.AsyncClient(timeout=PATIENCE) as http:
            if problem := await _challenge(http, issuer):
                return [problem]  # the documents would fail for the same reason
            return [problem for check in (_resource, _server) if (problem := await check(http, issuer))]
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        cause = str(error) or type(error).__name__
        return [f"Cannot reach {issuer.url}: {cause}. Check the daemon, its tunnel or proxy, and the certificate."]


async def _challenge(http: httpx2.AsyncClient, issuer: Issuer) -> str | None:
    response = await http.post(issuer.audience, json={"jsonrpc": "2.0", "id": 1, "method": "ping"})
    if response.status_code != 401:
        cure = HOST_CURE if response.status_code == 421 else PROXY_CURE
        return f"{issuer.audience} answers {response.status_code} without a key, and assistants need a 401. {cure}"
    document = issuer.url + RESOURCE_DOCUMENT + MCP_PATH
    if f'resource_metadata="{document}"' not in response.headers.get("www-authenticate", ""):
        return (
            f"The 401 from {issuer.audience} does not point to {document}. "
            "Have the proxy pass WWW-Authenticate on, and see that the daemon has this public_url."
        )
    return None


async def _resource(http: httpx2.AsyncClient, issuer: Issuer) -> str | None:
    response = await http.get(issuer.url + RESOURCE_DOCUMENT + MCP_PATH)
    try:
        resource = str(ProtectedResourceMetadata.model_validate_json(response.content).resource)
    except ValidationError:
        return _not_ours(response)
    return None if resource == issuer.audience else _not_ours(response)


async def _server(http: httpx2.AsyncClient, issuer: Issuer) -> str | None:
    response = await http.get(issuer.url + SERVER_DOCUMENT)
    try:
        server = OAuthMetadata.model_validate_json(response.content)
    except ValidationError:
        return _not_ours(response)
    ours = str(server.issuer) == issuer.url and "S256" in (server.code_challenge_methods_supported or ())
    return None if ours else _not_ours(response)


def _not_ours(response: httpx2.Response) -> str:
    return f"{response.url} answers {response.status_code}, and not with this instance's document. {PROXY_CURE}"

"""Client ID metadata documents: a client whose id is the HTTPS address of its own description.

A stranger chooses that address, so it must not become a way to reach this machine or its network.
"""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

import httpx2
from mcp.server.auth.errors import stringify_pydantic_error
from mcp.shared.auth import OAuthClientInformationFull
from pydantic import ValidationError

from scheduler.errors import Refusal
from server.access.clients import Client

LARGEST = 16_384
# Outside this range lie the forms that wrap an IPv4 address (mapped, compatible, NAT64), which may be a private one.
GLOBAL_UNICAST = IPv6Network("2000::/3")


class _Document(OAuthClientInformationFull):
    token_endpoint_auth_methods_supported: list[str] | None = None

    @property
    def can_be_public(self) -> bool:
        """ChatGPT prefers private_key_jwt, and lists `none` as what it falls back to."""
        return "none" in (
            self.token_endpoint_auth_method or "none",
            *(self.token_endpoint_auth_methods_supported or ()),
        )


async def _resolve(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [str(address[0]) for *_, address in found]


@dataclass(frozen=True, slots=True)
class Documents:
    resolve: Callable[[str], Awaitable[list[str]]] = _resolve
    transport: Callable[[], httpx2.AsyncBaseTransport] = httpx2.AsyncHTTPTransport
    patience: float = 5.0

    async def fetch(self, client_id: str) -> Client:
        try:
            async with asyncio.timeout(self.patience):
                document = _Document.model_validate_json(await self._download(httpx2.URL(client_id)))
            if document.client_id != client_id:
                raise Refusal("It describes another client_id.")
            if document.client_secret or not document.can_be_public:
                raise Refusal("It must allow the token_endpoint_auth_method `none`, and hold no secret.")
            return Client.admit(document)
        except TimeoutError:
            cause = f"It did not arrive within {self.patience:g} seconds."
        except ValidationError as error:
            cause = stringify_pydantic_error(error)
        except (Refusal, OSError, ValueError, httpx2.HTTPError, httpx2.InvalidURL) as error:
            cause = str(error)
        raise Refusal(f"The client's description at {client_id} cannot be used. {cause}")

    async def _download(self, url: httpx2.URL) -> bytes:
        if url.scheme != "https" or not url.host or url.path == "/" or url.userinfo or url.fragment:
            raise Refusal("Its address must use HTTPS, have a path, and have no user name or fragment.")
        addresses = [ip_address(each) for each in await self.resolve(url.raw_host.decode())]
        if not addresses or not all(map(_public, addresses)):
            raise Refusal(f"{url.host} is not a public address.")
        for address in addresses[:-1]:
            try:
                return await self._get(url, address)
            except (httpx2.ConnectError, httpx2.ConnectTimeout):
                continue
        return await self._get(url, addresses[-1])

    async def _get(self, url: httpx2.URL, address: IPv4Address | IPv6Address) -> bytes:
        """Connect to the address that was checked, since a second look-up could answer differently."""
        headers = {"Host": url.netloc.decode(), "Accept": "application/json", "Accept-Encoding": "identity"}
        pinned, tls = url.copy_with(host=str(address)), {"sni_hostname": url.raw_host.decode()}
        timeout = httpx2.Timeout(None, connect=self.patience / 2)
        async with (
            httpx2.AsyncClient(transport=self.transport(), trust_env=False, timeout=timeout) as http,
            http.stream("GET", pinned, headers=headers, extensions=tls, follow_redirects=False) as response,
        ):
            if response.status_code != 200:
                raise Refusal(f"Its server answered {response.status_code} instead of 200.")
            body = b""
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) > LARGEST:
                    raise Refusal(f"It is larger than {LARGEST:,} bytes.")
            return body


def _public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address) and (address not in GLOBAL_UNICAST or address.sixtofour or address.teredo):
        return False
    return address.is_global and not address.is_multicast

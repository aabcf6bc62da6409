"""Fetching a client ID metadata document. Names are resolved by the test, and only loopback is ever connected to."""

import asyncio
import json
import ssl
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import httpx2
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from scheduler.errors import Refusal
from server.access.documents import Documents

CLIENT_ID = "https://app.example/client.json"
DOCUMENT = {"client_id": CLIENT_ID, "client_name": "Notes", "redirect_uris": ["https://app.example/back"]}
PUBLIC, PUBLIC_V6 = "93.184.215.14", "2606:2800:21f::1"


def resolving_to(*addresses):
    async def resolve(host):
        return list(addresses)

    return resolve


def answer(*chunks, status=200, headers=None):
    async def stream():
        for chunk in chunks:
            yield chunk

    return httpx2.Response(status, headers=headers, content=stream())


def serving(document=DOCUMENT, addresses=(PUBLIC,), respond=None, **options):
    """Documents whose every request is answered in memory, and the list of those requests."""
    requests = []

    def handle(request):
        requests.append(request)
        return respond(request) if respond else answer(json.dumps(document).encode())

    return Documents(resolving_to(*addresses), lambda: httpx2.MockTransport(handle), **options), requests


@pytest.mark.parametrize("address", [PUBLIC, PUBLIC_V6])
async def test_the_connection_goes_to_the_address_that_was_checked(address):
    documents, requests = serving(addresses=[address])

    client = await documents.fetch(CLIENT_ID)

    assert (client.client_id, client.client_name) == (CLIENT_ID, "Notes")
    assert [(each.url.host, each.headers["host"]) for each in requests] == [(address, "app.example")]


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.0.0.7", "172.16.0.7", "192.168.0.7", "100.64.0.7", "169.254.0.7", "224.0.0.7"),
        *("::1", "::", "fe80::7", "fd12::7", "ff0e::7"),
        *("::ffff:10.0.0.7", "::10.0.0.7", "64:ff9b::a00:7", "2002:a00:7::", "2001:0:a00:7::"),
    ],
)
async def test_a_name_with_any_address_that_is_not_public_is_never_contacted(address):
    documents, requests = serving(addresses=[PUBLIC, address])

    with pytest.raises(Refusal, match="not a public address"):
        await documents.fetch(CLIENT_ID)
    assert requests == []


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "[::1]"])
async def test_the_systems_resolver_is_held_to_the_same_rule(host):
    requests = []
    documents = Documents(transport=lambda: httpx2.MockTransport(requests.append))

    with pytest.raises(Refusal, match="not a public address"):
        await documents.fetch(f"https://{host}/client.json")
    assert requests == []


@pytest.mark.parametrize(
    "client_id",
    [
        "http://app.example/client.json",
        "file:///client.json",
        "https://app.example",
        "https://me@app.example/client.json",
        "https://app.example/client.json#part",
        "https://app.example:port/client.json",
        "https://app.example/\x00",
    ],
)
async def test_only_a_plain_https_address_with_a_path_is_fetched(client_id):
    documents, requests = serving({**DOCUMENT, "client_id": client_id})

    with pytest.raises(Refusal):
        await documents.fetch(client_id)
    assert requests == []


async def test_a_redirect_is_not_followed():
    documents, requests = serving(respond=lambda _: answer(status=302, headers={"Location": "https://app.example/new"}))

    with pytest.raises(Refusal, match="answered 302"):
        await documents.fetch(CLIENT_ID)
    assert len(requests) == 1


async def test_an_endless_document_is_cut_off():
    async def endless():
        while True:
            yield b" " * 1000

    documents, _ = serving(respond=lambda _: httpx2.Response(200, content=endless()))

    with pytest.raises(Refusal, match="larger than 16,384 bytes"):
        await documents.fetch(CLIENT_ID)


async def test_a_document_that_stalls_is_given_up():
    async def stalling():
        yield b"{"
        await asyncio.Event().wait()

    documents, _ = serving(respond=lambda _: httpx2.Response(200, content=stalling()), patience=0.02)

    with pytest.raises(Refusal, match="did not arrive"):
        await documents.fetch(CLIENT_ID)


async def test_the_next_address_is_tried_when_one_has_no_route():
    def respond(request):
        if request.url.host == PUBLIC_V6:
            raise httpx2.ConnectError("no route")
        return answer(json.dumps(DOCUMENT).encode())

    documents, _ = serving(addresses=[PUBLIC_V6, PUBLIC], respond=respond)

    assert (await documents.fetch(CLIENT_ID)).client_name == "Notes"


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({**DOCUMENT, "client_id": "https://other.example/client.json"}, "another client_id"),
        ({**DOCUMENT, "client_secret": "shared"}, "no secret"),
        ({**DOCUMENT, "token_endpoint_auth_method": "private_key_jwt"}, "`none`"),
        ({**DOCUMENT, "redirect_uris": []}, "no redirect_uris"),
        ({**DOCUMENT, "redirect_uris": ["http://app.example/back"]}, "must use HTTPS"),
        (["not", "an", "object"], "object"),
    ],
)
async def test_a_document_that_breaks_the_rules_is_refused_with_the_cause(document, cause):
    with pytest.raises(Refusal, match=cause):
        await serving(document)[0].fetch(CLIENT_ID)


async def test_a_client_that_prefers_signed_assertions_but_can_do_without_is_accepted():
    methods = {
        "token_endpoint_auth_method": "private_key_jwt",
        "token_endpoint_auth_methods_supported": ["none", "private_key_jwt"],
    }

    assert (await serving(DOCUMENT | methods)[0].fetch(CLIENT_ID)).token_endpoint_auth_method == "none"


@asynccontextmanager
async def tls_site(folder, certified_name):
    """Documents whose connections all end at a real TLS server on loopback."""
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=site"),
        datetime.now(UTC),
    )
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(certified_name)]), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    pem = folder / "site.pem"
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    pem.write_bytes(certificate + private)
    served, trusted = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    served.load_cert_chain(pem)
    trusted.load_verify_locations(cadata=certificate.decode())

    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        body = json.dumps(DOCUMENT).encode()
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        await reader.read()
        writer.transport.abort()
        served_once.set()

    class ToLoopback(httpx2.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            request.url = request.url.copy_with(host="127.0.0.1", port=server.sockets[0].getsockname()[1])
            return await super().handle_async_request(request)

    served_once = asyncio.Event()
    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=served) as server:
        yield Documents(resolving_to(PUBLIC), lambda: ToLoopback(verify=trusted)), served_once


async def test_the_certificate_is_checked_against_the_name_although_the_address_is_pinned(tmp_path):
    async with tls_site(tmp_path, "app.example") as (documents, served):
        assert (await documents.fetch(CLIENT_ID)).client_name == "Notes"
        await served.wait()

    async with tls_site(tmp_path, "other.example") as (documents, _):
        with pytest.raises(Refusal, match="Hostname mismatch"):
            await documents.fetch(CLIENT_ID)

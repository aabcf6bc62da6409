"""The OAuth server, request by request."""

import asyncio
import json

import httpx2
import pytest

from scheduler.service import access
from scheduler.service.caller import OWNER
from server.access.documents import Documents
from storage.oauth_clients import MOST_UNAPPROVED
from tests.support.access import CALLBACK, DAY, HOUR, MINUTE, PUBLIC_URL, open_site, query_of

RESOURCE_DOCUMENT = "/.well-known/oauth-protected-resource"
SERVER_DOCUMENT = "/.well-known/oauth-authorization-server"


@pytest.fixture
async def site(cores):
    async with open_site(cores) as site:
        yield site


def error_of(response):
    assert response.status_code in (400, 401)
    return response.json()["error"]


async def test_discovery_leads_from_the_url_as_typed_to_everything_that_hosted_assistants_need(site):
    for path in ("/mcp", "/mcp/"):
        challenge = (await site.stranger.post(path)).headers["www-authenticate"]
        resource = (await site.stranger.get(challenge.split('resource_metadata="')[1].split('"')[0])).json()
        assert (resource["resource"], resource["authorization_servers"]) == (PUBLIC_URL + path, [PUBLIC_URL])
    assert (await site.stranger.get(RESOURCE_DOCUMENT)).json()["resource"] == f"{PUBLIC_URL}/mcp"

    response = await site.stranger.get(SERVER_DOCUMENT, headers={"Origin": "https://inspector.example"})
    server = response.json()
    assert response.headers["access-control-allow-origin"] == "*"
    assert (server["issuer"], server["code_challenge_methods_supported"]) == (PUBLIC_URL, ["S256"])
    assert server["client_id_metadata_document_supported"]
    assert server["authorization_response_iss_parameter_supported"]
    assert "none" in server["token_endpoint_auth_methods_supported"]


async def test_the_issuer_follows_public_url_and_oauth_is_off_over_plain_http(site):
    (site.core.config.parent / ".env").write_text("ADDRESS=https://Moved.example:443/\n")
    await site.set_public_url("${ADDRESS}")
    assert (await site.stranger.get(SERVER_DOCUMENT)).json()["issuer"] == "https://moved.example"
    await site.set_public_url("https://例.example")
    assert "https://xn--fsq.example/" in (await site.stranger.post("/mcp")).headers["www-authenticate"]

    key = (await access.create_key(site.core, OWNER, "laptop")).key
    await site.set_public_url("http://agents.example")
    assert (await site.stranger.get(SERVER_DOCUMENT)).status_code == 404
    assert (await site.register()).status_code == 404
    assert "resource_metadata" not in (await site.stranger.post("/mcp")).headers["www-authenticate"]
    assert (await site.call(key)).status_code == 200


async def test_an_admin_sees_where_the_code_goes_and_the_client_gets_only_what_was_chosen(site):
    client, admin = await site.client(client_name="<i>Notes</i>"), await site.signed_in()

    page = await site.authorize(admin, client)
    assert all(shown in page.text for shown in (CALLBACK, "&lt;i&gt;Notes", "digest", "deploy"))
    assert "private" not in page.text
    assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(page.headers["content-security-policy"].split("; "))

    location = (await site.answer(admin, page, agents=["deploy"])).headers["location"]
    answer = query_of(location)
    assert location.startswith(CALLBACK + "?")
    assert (answer["state"], answer["iss"]) == ("a b&c", PUBLIC_URL)
    tokens = (await site.exchange(client, answer["code"])).json()
    assert (await site.call(tokens["access_token"])).json()["sees"] == ["deploy"]


async def test_allowing_everything_still_hides_what_is_not_exposed(site):
    client, admin = await site.client(), await site.signed_in()

    answered = await site.answer(admin, await site.authorize(admin, client), reach="all")

    tokens = (await site.exchange(client, query_of(answered.headers["location"])["code"])).json()
    assert (await site.call(tokens["access_token"])).json()["sees"] == ["digest", "deploy"]


async def test_only_the_admin_who_was_asked_can_answer_from_that_page_and_only_once(site):
    client, admin = await site.client(), await site.signed_in()
    member, deputy = await site.signed_in("guest"), await site.signed_in("deputy", admin=True)
    assert (await site.authorize(site.stranger, client)).status_code == 401
    assert (await site.authorize(member, client)).status_code == 403
    page = await site.authorize(admin, client)

    for browser, choices, status in [
        (site.stranger, {}, 401),
        (member, {}, 403),
        (deputy, {}, 404),
        (admin, {"csrf": ""}, 403),
        (admin, {"agents": []}, 400),
        (admin, {"agents": ["private"]}, 400),
        (admin, {}, 303),
        (admin, {}, 404),
    ]:
        assert (await site.answer(browser, page, **choices)).status_code == status
    assert await site.names() == ["notes", "deputy", "guest", "owner"]


async def test_a_refusal_goes_back_to_the_client_and_grants_nothing(site):
    admin = await site.signed_in()
    page = await site.authorize(admin, await site.client())

    answered = await site.answer(admin, page, decision="deny")

    assert query_of(answered.headers["location"]) == {"error": "access_denied", "state": "a b&c", "iss": PUBLIC_URL}
    assert (await site.answer(admin, page)).status_code == 404
    assert await site.names() == ["owner"]


async def test_a_request_without_s256_or_for_another_audience_goes_back_as_an_error(site):
    client, admin = await site.client(), await site.signed_in()

    for changes, error in [
        ({"code_challenge": None}, "invalid_request"),
        ({"code_challenge": ""}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
        ({"resource": "https://["}, "invalid_target"),
    ]:
        answer = query_of((await site.authorize(admin, client, **changes)).headers["location"])
        assert (answer["error"], answer["iss"], "code" in answer) == (error, PUBLIC_URL, False)


async def test_clients_that_spell_the_resource_or_the_scope_their_own_way_connect(site):
    client = await site.client(scope="mcp")

    for resource in (None, PUBLIC_URL, f"{PUBLIC_URL}/mcp/", "https://AGENTS.example:443/mcp"):
        tokens = (await site.exchange(client, await site.code(client, resource=resource, scope="own"))).json()
        assert (await site.refresh(client, tokens["refresh_token"], scope="own")).status_code == 200


async def test_a_code_goes_only_to_a_registered_redirect_with_any_port_on_loopback(site):
    admin = await site.signed_in()
    client = await site.client(redirect_uris=[CALLBACK, "http://127.0.0.1/back", "editor://app/back"])

    for uri in (CALLBACK, "http://127.0.0.1:49152/back", "editor://app/back"):
        code = await site.code(client, admin, redirect_uri=uri)
        assert (await site.exchange(client, code, redirect_uri=uri)).status_code == 200
    for uri in (
        *(None, CALLBACK + "/more", CALLBACK + "?to=x", CALLBACK + "#x", "https://assistant.example:8443/callback"),
        *("http://127.0.0.1:49152/other", "http://127.0.0.1.away.example/back", "http://me@127.0.0.1/back"),
    ):
        response = await site.authorize(admin, client, redirect_uri=uri)
        assert (response.status_code, "location" in response.headers) == (400, False)


async def test_an_unsafe_or_oversized_registration_is_refused(site):
    for uri in ("http://away.example/back", "javascript:alert(1)", "data:text/html,x", CALLBACK + "#part"):
        assert error_of(await site.register(redirect_uris=[CALLBACK, uri])) == "invalid_redirect_uri"
    assert (await site.register(client_name="x" * 20_000)).status_code == 413
    assert error_of(await site.stranger.post("/register", content=b"\xff{")) == "invalid_client_metadata"


async def test_a_code_needs_its_own_client_verifier_redirect_and_audience(site):
    client, other = await site.client(), await site.client()
    code = await site.code(client)

    assert error_of(await site.exchange(other, code)) == "invalid_grant"
    assert error_of(await site.exchange(client, code, code_verifier="w" * 50)) == "invalid_grant"
    assert error_of(await site.exchange(client, code, redirect_uri=CALLBACK + "/more")) == "invalid_request"
    assert error_of(await site.exchange(client, code, resource="https://other.example/mcp")) == "invalid_target"
    assert (await site.exchange(client, code, resource=f"{PUBLIC_URL}/mcp")).status_code == 200


async def test_a_reused_code_is_refused_and_ends_what_it_was_traded_for(site):
    client = await site.client()
    code = await site.code(client)

    both = await asyncio.gather(site.exchange(client, code), site.exchange(client, code))

    won, lost = sorted(both, key=lambda response: response.status_code)
    assert error_of(lost) == "invalid_grant"
    assert (await site.call(won.json()["access_token"])).status_code == 401


async def test_an_unused_code_expires_and_leaves_no_connection(site):
    client = await site.client()
    code = await site.code(client)

    site.pass_time(6 * MINUTE)

    assert error_of(await site.exchange(client, code)) == "invalid_grant"
    assert await site.names() == ["owner"]
    await site.connect()
    assert await site.names() == ["notes", "owner"]


async def test_an_access_token_lasts_an_hour_and_a_connection_as_long_as_it_is_used(site):
    client, tokens = await site.connect()
    identity = (await site.call(tokens["access_token"])).json()

    site.pass_time(HOUR)
    assert (await site.call(tokens["access_token"])).status_code == 401
    for _ in range(2):
        site.pass_time(89 * DAY)
        tokens = (await site.refresh(client, tokens["refresh_token"])).json()
        assert (await site.call(tokens["access_token"])).json() == identity
    site.pass_time(90 * DAY)
    assert error_of(await site.refresh(client, tokens["refresh_token"])) == "invalid_grant"


async def test_a_reused_refresh_token_is_refused_and_ends_the_connection(site):
    client, first = await site.connect()
    second = (await site.refresh(client, first["refresh_token"])).json()
    assert error_of(await site.refresh(await site.client(), first["refresh_token"])) == "invalid_grant"
    assert (await site.call(second["access_token"])).status_code == 200

    assert error_of(await site.refresh(client, first["refresh_token"])) == "invalid_grant"

    assert (await site.call(second["access_token"])).status_code == 401
    assert error_of(await site.refresh(client, second["refresh_token"])) == "invalid_grant"


async def test_a_token_is_good_only_for_its_own_purpose_and_audience(site):
    client, tokens = await site.connect()
    assert (await site.call(tokens["refresh_token"])).status_code == 401
    assert error_of(await site.refresh(client, tokens["access_token"])) == "invalid_grant"

    await site.set_public_url("https://moved.example")

    assert (await site.call(tokens["access_token"])).status_code == 401
    assert error_of(await site.refresh(client, tokens["refresh_token"])) == "invalid_grant"


@pytest.mark.parametrize("kind", ["access_token", "refresh_token"])
async def test_a_client_can_revoke_its_own_connection_and_no_other(site, kind):
    client, tokens = await site.connect()

    await site.stranger.post("/revoke", data={"client_id": await site.client(), "token": tokens[kind]})
    assert (await site.call(tokens["access_token"])).status_code == 200
    await site.stranger.post("/revoke", data={"client_id": client, "token": tokens[kind]})

    assert (await site.call(tokens["access_token"])).status_code == 401
    assert error_of(await site.refresh(client, tokens["refresh_token"])) == "invalid_grant"


async def test_a_client_that_calls_itself_owner_is_not_the_owner(site):
    client = await site.client(client_name="Owner")
    code = await site.code(client, await site.signed_in("deputy", admin=True))

    caller = (await site.call((await site.exchange(client, code)).json()["access_token"])).json()

    assert caller["sees"] == ["digest"]
    assert await site.names() == ["owner-2", "deputy"]


async def test_a_client_with_a_secret_must_show_it_in_the_form_or_a_basic_header(site):
    registered = (await site.register(token_endpoint_auth_method="client_secret_basic")).json()
    client, secret = registered["client_id"], registered["client_secret"]
    code = await site.code(client)

    for credentials in ({}, {"client_secret": "é"}, {"auth": (client, "wrong")}):
        assert error_of(await site.exchange(client, code, **credentials)) == "invalid_client"
    tokens = (await site.exchange(client, code, auth=(client, secret))).json()
    assert (await site.refresh(client, tokens["refresh_token"], client_secret=secret)).status_code == 200


async def test_clients_that_nobody_approved_are_capped_and_expire(site):
    admin = await site.signed_in()
    approved, _ = await site.connect(admin)
    oldest, next_oldest = await site.client(), await site.client()

    await asyncio.gather(*(site.client() for _ in range(MOST_UNAPPROVED - 1)))
    assert "not registered" in (await site.authorize(admin, oldest)).text
    assert (await site.authorize(admin, next_oldest)).status_code == 200

    site.pass_time(DAY)
    assert "not registered" in (await site.authorize(admin, next_oldest)).text
    assert (await site.authorize(admin, approved)).status_code == 200


async def test_a_client_known_by_its_document_connects_and_only_an_admins_visit_fetches_that(cores):
    client = "https://assistant.example/client.json"
    document, fetched = {"client_id": client, "client_name": "Notes", "redirect_uris": [CALLBACK]}, []

    async def resolve(host):
        return ["93.184.215.14"]

    def serve(request):
        fetched.append(request)
        return httpx2.Response(200, stream=httpx2.ByteStream(json.dumps(document).encode()))

    async with open_site(cores, documents=Documents(resolve, lambda: httpx2.MockTransport(serve))) as site:
        await site.authorize(site.stranger, client)
        assert error_of(await site.exchange(client, "guess")) == "invalid_client"
        assert fetched == []

        tokens = (await site.exchange(client, await site.code(client))).json()
        assert (await site.refresh(client, tokens["refresh_token"])).status_code == 200
        assert len(fetched) == 1

        document["redirect_uris"] = ["https://assistant.example/new"]
        assert (await site.authorize(await site.signed_in(), client)).status_code == 400

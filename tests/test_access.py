"""Keys, sign-in links and sessions."""

import pytest

from scheduler.errors import Forbidden, NotFound, Refusal
from scheduler.service import access
from scheduler.service.caller import OWNER, Caller, Role
from tests.support.access import DAY, MINUTE, PUBLIC_URL, open_site


@pytest.fixture
async def site(cores):
    async with open_site(cores) as site:
        yield site


async def test_a_key_sees_what_is_exposed_narrowed_by_its_agents(site):
    wide = await access.create_key(site.core, OWNER, "laptop")
    narrow = await access.create_key(site.core, OWNER, "phone", ["digest", "private"])

    assert (await site.call(wide.key)).json()["sees"] == ["digest", "deploy"]
    assert (await site.call(narrow.key)).json()["sees"] == ["digest"]
    assert narrow.unexposed == ["private"]


async def test_a_revoked_key_fails_at_once_and_its_successor_is_someone_else(site):
    first = await access.create_key(site.core, OWNER, "laptop")
    identity = (await site.call(first.key)).json()["id"]

    await access.revoke(site.core, OWNER, "Laptop")
    second = await access.create_key(site.core, OWNER, "laptop")

    assert (await site.call(first.key)).status_code == 401
    assert (await site.call(second.key)).json()["id"] != identity


async def test_anything_but_a_live_bearer_credential_gets_a_401_that_points_to_oauth(site):
    key = (await access.create_key(site.core, OWNER, "laptop")).key
    link = (await access.open_console(site.core, OWNER)).url.rpartition("/")[2]
    (session,) = (await site.signed_in()).cookies.values()

    for header in (
        "",
        "Bearer",
        f"Basic {key}",
        f"Bearer {key}0",
        f"Bearer {link}",
        f"Bearer {session}",
        "Bearer wb_key_é",
    ):
        response = await site.stranger.post("/mcp", headers={"Authorization": header.encode()})
        assert response.status_code == 401
        assert 'error="invalid_token"' in response.headers["www-authenticate"]
    bare = (await site.stranger.post("/mcp")).headers["www-authenticate"]
    assert f'resource_metadata="{PUBLIC_URL}/.well-known/oauth-protected-resource/mcp"' in bare
    assert "error" not in bare
    assert (await site.stranger.post("/mcp", headers={"Authorization": f"bearer  {key} "})).status_code == 200


async def test_mistakes_in_a_key_are_refused_with_the_cure(site):
    await access.create_key(site.core, OWNER, "laptop")

    for name, agents, cure in [
        ("LAPTOP", None, "is taken"),
        ("Owner", None, "Choose another"),
        (" ", None, "1 to 64"),
        ("x" * 65, None, "1 to 64"),
        ("red\x1b[31m", None, "printable"),
        ("phone", [], "at least one"),
        ("phone", ["digets"], "Did you mean 'digest'"),
    ]:
        with pytest.raises(Refusal, match=cure):
            await access.create_key(site.core, OWNER, name, agents)
    with pytest.raises(Refusal, match="is taken"):
        await access.invite(site.core, OWNER, "laptop", admin=True)
    with pytest.raises(NotFound, match="Did you mean 'laptop'"):
        await access.revoke(site.core, OWNER, "labtop")
    assert await site.names() == ["laptop"]


async def test_the_list_tells_a_key_in_use_from_an_idle_one(site):
    await access.create_key(site.core, OWNER, "idle")
    await site.call((await access.create_key(site.core, OWNER, "used")).key)

    assert [(each.name, bool(each.last_used_at)) for each in await access.grants(site.core, OWNER)] == [
        ("idle", False),
        ("used", True),
    ]


async def test_only_an_admin_grants_lists_or_revokes_and_only_the_owner_becomes_the_owner(site):
    for role in (Role.MEMBER, Role.ASSISTANT):
        caller = Caller("someone", "someone", role)
        for service, *arguments in [
            (access.create_key, "k"),
            (access.invite, "p"),
            (access.revoke, "k"),
            (access.grants,),
        ]:
            with pytest.raises(Forbidden):
                await service(site.core, caller, *arguments)
    with pytest.raises(Forbidden):
        await access.open_console(site.core, Caller("person:2", "deputy", Role.ADMIN))


@pytest.mark.sqlite
async def test_no_secret_is_stored_in_the_clear(site):
    key = (await access.create_key(site.core, OWNER, "laptop")).key
    link = (await access.invite(site.core, OWNER, "guest")).url
    (session,) = (await site.signed_in()).cookies.values()
    client = (await site.register(token_endpoint_auth_method="client_secret_post")).json()
    code = await site.code(client["client_id"])
    tokens = (await site.exchange(client["client_id"], code, client_secret=client["client_secret"])).json()

    stored = site.stored_bytes()
    assert b"laptop" in stored
    for secret in (key, link, session, client["client_secret"], code, tokens["access_token"], tokens["refresh_token"]):
        assert secret[-32:].encode() not in stored


async def test_a_link_survives_previews_and_then_works_once(site):
    link = await access.invite(site.core, OWNER, "<b>guest</b>")
    first, second = site.browser(), site.browser()

    await site.stranger.head(link.url)
    preview = await site.stranger.get(link.url)
    assert "&lt;b&gt;guest&lt;/b&gt;" in preview.text
    assert not site.stranger.cookies

    assert (await first.post(link.url)).status_code == 303
    assert (await second.post(link.url)).status_code == 410
    assert (await first.get("/me")).json()["role"] == "member"
    assert (await second.get("/me")).status_code == 401
    assert (await first.get(link.url)).headers["location"] == "/"


async def test_links_and_sessions_expire(site):
    browser = await site.signed_in()
    own, invitation = await access.open_console(site.core, OWNER), await access.invite(site.core, OWNER, "guest")

    site.pass_time(16 * MINUTE)
    assert (await site.stranger.post(own.url)).status_code == 410
    assert (await site.stranger.get(invitation.url)).status_code == 200
    site.pass_time(7 * DAY)
    assert (await site.stranger.post(invitation.url)).status_code == 410
    assert (await browser.get("/me")).status_code == 200
    site.pass_time(23 * DAY)
    assert (await browser.get("/me")).status_code == 401


async def test_no_link_is_made_while_another_program_holds_the_port(site):
    site.core.url = None

    with pytest.raises(Refusal, match="Another program holds"):
        await access.open_console(site.core, OWNER)
    with pytest.raises(Refusal, match="Another program holds"):
        await access.invite(site.core, OWNER, "guest")


async def test_inviting_again_changes_the_role_at_once_and_ends_the_unused_link(site):
    browser = await site.signed_in("guest", admin=True)
    assert (await browser.get("/me")).json()["role"] == "admin"
    unused = await access.invite(site.core, OWNER, "guest", admin=True)

    await access.invite(site.core, OWNER, "Guest")

    assert (await browser.get("/me")).json()["role"] == "member"
    assert (await site.stranger.post(unused.url)).status_code == 410


async def test_revoking_a_person_ends_their_sessions_links_and_connections_and_nobody_elses(site):
    browser = await site.signed_in("deputy", admin=True)
    link = await access.invite(site.core, OWNER, "deputy", admin=True)
    (_, theirs), (_, others) = await site.connect(browser), await site.connect()

    ended = await access.revoke(site.core, OWNER, "deputy")

    assert [each.name for each in ended] == ["deputy", "notes"]
    assert (await browser.get("/me")).status_code == 401
    assert (await site.stranger.post(link.url)).status_code == 410
    assert (await site.call(theirs["access_token"])).status_code == 401
    assert (await site.call(others["access_token"])).status_code == 200


@pytest.mark.parametrize(("public_url", "secure"), [(PUBLIC_URL, True), (None, False)])
async def test_the_cookie_is_hidden_from_scripts_and_other_sites_and_secure_behind_https(cores, public_url, secure):
    async with open_site(cores, public_url) as site:
        link = await access.open_console(site.core, OWNER)
        as_a_proxy_sends_it = link.url.replace("https:", "http:")
        cookie = (await site.stranger.post(as_a_proxy_sends_it)).headers["set-cookie"]

    assert {"HttpOnly", "SameSite=lax"} <= set(cookie.split("; "))
    assert ("Secure" in cookie, cookie.startswith("__Host-")) == (secure, secure)


async def test_signing_out_needs_this_sessions_form_token_and_ends_the_session_for_good(site):
    browser, other = await site.signed_in(), await site.signed_in()
    csrf, foreign = [(await each.get("/me")).json()["csrf"] for each in (browser, other)]
    copied = site.browser()
    copied.cookies.update(browser.cookies)

    for form in ({}, {"csrf": foreign}, {"csrf": "é"}):
        assert (await browser.post("/sign-out", data=form)).status_code == 403
    assert (await browser.post("/sign-out", data={"csrf": csrf})).status_code == 303

    assert not browser.cookies
    assert (await copied.get("/me")).status_code == 401
    assert (await other.get("/me")).status_code == 200


async def test_another_site_cannot_sign_a_browser_in(site):
    link = await access.invite(site.core, OWNER, "guest")

    assert (await site.stranger.post(link.url, headers={"Sec-Fetch-Site": "cross-site"})).status_code == 403
    assert (await site.stranger.post(link.url, headers={"Sec-Fetch-Site": "same-origin"})).status_code == 303


async def test_a_pasted_link_leads_on_to_the_page_asked_for_and_never_off_the_site(site):
    assert 'name="next" value="/me?a=1&amp;b=2"' in (await site.stranger.get("/me?a=1&b=2")).text

    for asked, reached in [
        ("/me?a=1&b=2", "/me?a=1&b=2"),
        *((away, "/") for away in ("https://away.example", "//away.example", "/\\away.example", "/\t/away.example")),
    ]:
        pasted = f" <{(await access.open_console(site.core, OWNER)).url}>\n"
        response = await site.stranger.post("/sign-in", data={"link": pasted, "next": asked})
        assert response.headers["location"] == reached
    assert "not a sign-in link" in (await site.stranger.post("/sign-in", data={"link": "hello"})).text

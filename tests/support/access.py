"""The access routes on a real core and a real database, without a socket, and the steps that people take there."""

import base64
import hashlib
import re
from contextlib import asynccontextmanager
from urllib.parse import parse_qsl, urlsplit

import httpx2
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from scheduler.service import access
from scheduler.service.caller import OWNER
from server.access import bearer, sessions, sign_in
from server.access.routes import routes

PUBLIC_URL = "https://agents.example"
CALLBACK = "https://assistant.example/callback"
VERIFIER = "v" * 50
CHALLENGE = base64.urlsafe_b64encode(hashlib.sha256(VERIFIER.encode()).digest()).decode().rstrip("=")
MINUTE, HOUR, DAY = 60, 3600, 86_400
AUTOMATIONS = """
[automations.digest]
command = ["echo", "digest"]
expose = true

[automations.deploy]
command = ["echo", "deploy"]
expose = true

[automations.private]
command = ["echo", "private"]
"""


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


def csrf_of(page):
    return re.search(r'name="csrf" value="(\w+)"', page.text)[1]


class Site:
    """`/mcp` and `/me` stand in for the real pages: they answer with who is calling."""

    def __init__(self, cores, core, documents):
        async def mcp(request):
            caller = await bearer.caller(core, request)
            if caller is None:
                return bearer.challenge(core, request)
            exposed = {"digest": True, "deploy": True, "private": False}
            return JSONResponse(
                {"id": caller.id, "sees": [name for name in exposed if caller.sees(name, exposed[name])]}
            )

        async def me(request):
            person = await sessions.person(core, request)
            if person is None:
                return sign_in.required(request)
            return JSONResponse({"name": person.name, "role": person.role, "csrf": sessions.csrf_token(core, request)})

        stand_ins = [Route("/mcp", mcp, methods=["POST"]), Route("/mcp/", mcp, methods=["POST"]), Route("/me", me)]
        self.cores, self.core = cores, core
        self.app = Starlette(routes=[*routes(core, documents), *stand_ins])
        self.stranger = self.browser()

    def browser(self):
        return httpx2.AsyncClient(transport=httpx2.ASGITransport(self.app), base_url=self.core.base_url)

    def pass_time(self, seconds):
        self.cores.clock.advance(seconds)

    async def set_public_url(self, url):
        await self.cores.edit(self.core, AUTOMATIONS, f'public_url = "{url}"')

    async def signed_in(self, name=None, admin=False):
        link = await (access.invite(self.core, OWNER, name, admin) if name else access.open_console(self.core, OWNER))
        browser = self.browser()
        assert (await browser.post(link.url)).status_code == 303
        return browser

    async def call(self, token):
        return await self.stranger.post("/mcp", headers={"Authorization": f"Bearer {token}"})

    async def names(self):
        return [grant.name for grant in await access.grants(self.core, OWNER)]

    def stored_bytes(self):
        return b"".join(file.read_bytes() for file in self.core.data_dir.rglob("*") if file.is_file())

    async def register(self, **metadata):
        usual = {"client_name": "Notes", "redirect_uris": [CALLBACK], "token_endpoint_auth_method": "none"}
        return await self.stranger.post("/register", json=usual | metadata)

    async def client(self, **metadata):
        return (await self.register(**metadata)).json()["client_id"]

    async def authorize(self, browser, client_id, **changes):
        """Follow an assistant's link as far as it stays on this site."""
        usual = {
            "response_type": "code",
            "client_id": client_id,
            "redirect_uri": CALLBACK,
            "code_challenge": CHALLENGE,
            "code_challenge_method": "S256",
            "state": "a b&c",
            "resource": f"{PUBLIC_URL}/mcp",
        }
        parameters = {name: value for name, value in (usual | changes).items() if value is not None}
        response = await browser.get("/authorize", params=parameters)
        location = response.headers.get("location", "")
        return await browser.get(location) if location.startswith("/") else response

    async def answer(self, browser, page, **choices):
        usual = {"csrf": csrf_of(page), "decision": "approve", "reach": "chosen", "agents": ["digest"]}
        return await browser.post(page.url, data=usual | choices)

    async def code(self, client_id, browser=None, **changes):
        browser = browser or await self.signed_in()
        answered = await self.answer(browser, await self.authorize(browser, client_id, **changes))
        return query_of(answered.headers["location"])["code"]

    async def exchange(self, client_id, code, auth=None, **changes):
        usual = {"grant_type": "authorization_code", "redirect_uri": CALLBACK, "code_verifier": VERIFIER}
        return await self.stranger.post(
            "/token", data=usual | {"client_id": client_id, "code": code} | changes, auth=auth
        )

    async def refresh(self, client_id, token, **changes):
        form = {"grant_type": "refresh_token", "client_id": client_id, "refresh_token": token}
        return await self.stranger.post("/token", data=form | changes)

    async def connect(self, browser=None):
        client_id = await self.client()
        return client_id, (await self.exchange(client_id, await self.code(client_id, browser))).json()


@asynccontextmanager
async def open_site(cores, public_url=PUBLIC_URL, documents=None):
    async with cores.open(AUTOMATIONS, f'public_url = "{public_url}"' if public_url else "") as core:
        core.url = "http://127.0.0.1:8470"
        yield Site(cores, core, documents)

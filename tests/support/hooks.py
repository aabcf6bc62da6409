"""Sending deliveries, to a core in this process or to a daemon."""

import hmac
import json
from contextlib import asynccontextmanager

import httpx2

from scheduler.service import runs, webhooks
from scheduler.service.caller import OWNER
from tests.support.running import settled

SECRET = "a-secret-for-signing"
SIGNED = f'signature = "github"\nsecret = "{SECRET}"\n'
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def hooked(webhook="", name="hook", automation='command = ["cat"]\ncommand_effect = "read"'):
    """By default, an automation whose output is what it was given."""
    return f"\n[automations.{name}]\n{automation}\n[automations.{name}.webhook]\n{webhook}\n"


def from_github(body, event="issues", delivery=None, secret=SECRET):
    headers = {"X-GitHub-Event": event, "X-GitHub-Delivery": delivery}
    headers["X-Hub-Signature-256"] = "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()
    return {name: value for name, value in headers.items() if value}


class Sender:
    def __init__(self, core, client):
        self.core, self.client = core, client
        self._urls = {}

    async def url(self, name="hook"):
        """As it was when it was first asked for."""
        if name not in self._urls:
            self._urls[name] = (await webhooks.url(self.core, OWNER, name)).url
        return self._urls[name]

    async def post(self, body=b"{}", headers=None, name="hook", status=200):
        content = json.dumps(body).encode() if isinstance(body, dict | list) else body
        response = await self.client.post(await self.url(name), content=content, headers=headers)
        assert response.status_code == status, response.text
        return response.json()

    async def run(self, *arguments, **options):
        """Deliver, and return the run once it has ended."""
        return await self.ended((await self.post(*arguments, **options))["run_id"])

    async def ended(self, run_id):
        return await settled(self.core, run_id)

    async def log(self, name="hook"):
        """The oldest first."""
        return (await webhooks.page(self.core, OWNER, name, limit=200)).deliveries[::-1]

    async def run_count(self):
        return len((await runs.page(self.core, OWNER, limit=200)).runs)


@asynccontextmanager
async def sending(cores, text=None):
    from mcp.server import Server

    from server.web import Web

    async with cores.open(text) as core:
        core.url = "http://127.0.0.1:8470"
        transport = httpx2.ASGITransport(Web(core, Server("unused"), lambda: None))
        async with httpx2.AsyncClient(transport=transport, trust_env=False) as client:
            yield Sender(core, client)

"""A scripted model on loopback, for whole runs. It speaks Anthropic Messages, OpenAI Responses and Chat Completions.

    model.script("triage", call("crm__read", text="hello"), finish("done", "All well."))
    watchbill.configure(model.toml("triage") + '[automations.triage]\\nmodel = "triage"\\n...')

Run as `python -m tests.support.model`, it prints its address and finishes every run at once.
"""

import asyncio
import json
import re
import threading
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, replace

from tests.support import model_replies, model_requests
from tests.support.model_replies import HANG_UP, TRICKLE, Raw, Reply
from tests.support.waiting import until

PROVIDERS = ("anthropic", "openai", "openai-compatible")
API_KEY = "scripted-model-key"


def say(text):
    return Reply(text)


def call(tool, /, raw=None, **arguments):
    """A rationale is added. `raw` is sent in place of the arguments; only OpenAI's APIs can carry broken JSON."""
    text = json.dumps({"rationale": "The task needs it.", **arguments}) if raw is None else raw
    return Reply(calls=((None, tool, text),))


def finish(outcome="done", output="Done."):
    return call("finish", raw=json.dumps({"outcome": outcome, "output": output}))


def together(*replies):
    """Text and several calls in one turn."""
    text = "".join(reply.text or "" for reply in replies)
    return Reply(text or None, tuple(each for reply in replies for each in reply.calls))


def costing(reply, input_tokens=100, output_tokens=10, cached=0):
    """`input_tokens` includes the cached ones. A reply that is not given a usage costs 100 and 10."""
    return replace(reply, usage=(input_tokens, cached, output_tokens))


def http_error(status, retry_after=None, message="The script says no.", code="api_error"):
    body = {"type": "error", "error": {"type": code, "code": code, "message": message}}
    return Raw(status, body, {} if retry_after is None else {"retry-after": retry_after})


def drop():
    return HANG_UP


def trickle():
    return TRICKLE


class Hold:
    """Keeps requests waiting until `release()`, then gives `reply`. `reached` counts those that have come."""

    def __init__(self, reply):
        self.reply, self.reached, self.released = reply, 0, False

    def release(self):
        self.released = True


def hold(reply=None):
    return Hold(reply or finish())


@dataclass(frozen=True)
class Script:
    turns: tuple
    faults: deque

    def reply_to(self, request):
        if self.faults:
            return self.faults.popleft()
        reply = self.turns[min(request.turn, len(self.turns) - 1)]
        return reply(request) if callable(reply) else reply


def model_toml(url, name, provider="openai-compatible", **keys):
    """The `[models.NAME]` table. Further keys are given as TOML text."""
    base_url = url if provider == "anthropic" else f"{url}/v1"
    usual = {"provider": provider, "name": name, "base_url": base_url, "api_key": API_KEY}
    lines = {key: json.dumps(value) for key, value in usual.items()} | keys
    return f"\n[models.{name}]\n" + "".join(f"{key} = {value}\n" for key, value in lines.items())


class ScriptedModel:
    """Serves from a thread of its own, so that a test may block."""

    def __init__(self, record=True):
        self._record = record
        self._scripts = {}
        self._next = deque()
        self._requests = defaultdict(list)
        self.connections = 0
        self._errors = []
        self._ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), daemon=True)

    def __enter__(self):
        self._thread.start()
        self._ready.wait()
        return self

    def __exit__(self, *exception):
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()
        if self._errors:
            raise self._errors[0]

    def script(self, name, *turns, faults=()):
        """Replace the script of the model `name`, and forget its requests. Without one, a model finishes at once.

        A request that holds n assistant turns gets `turns[n]`, or the last, so each run starts at the top and a resumed
        one carries on. A turn is a reply or a function of the request. Each of `faults` is used once, before any turn.
        """
        self._scripts[name] = Script(turns or (finish(),), deque(faults))
        self._requests[name] = []

    def will(self, *replies):
        """Give these to the next requests, once each, whatever model they ask for."""
        self._next.extend(replies)

    def toml(self, name, provider="openai-compatible", **keys):
        return model_toml(self.url, name, provider, **keys)

    def requests(self, name=None):
        """Those to one model, or to all of them."""
        return list(self._requests[name])

    def wait(self, name=None, count=1):
        """Block until the model's `count`th request has come, and return it."""
        until(lambda: len(self._requests[name]) >= count)
        return self._requests[name][count - 1]

    async def asked(self, name=None, count=1):
        return await asyncio.to_thread(self.wait, name, count)

    async def _run(self):
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=1024)
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        self._ready.set()
        await self._closing.wait()
        server.close()

    async def _serve(self, reader, writer):
        self.connections += 1
        try:
            with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
                while await self._answer(reader, writer):
                    pass
        except Exception as error:  # a mistake in a script must fail the test, and not pass for a lost connection
            self._errors.append(error)
        writer.close()

    async def _answer(self, reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        headers = {name.lower(): value for name, value in re.findall(r"\n([\w-]+): (.*)\r", head)}
        raw = await reader.readexactly(int(headers.get("content-length", 0)))
        path = head.split()[1].partition("?")[0]
        api = path.rpartition("/")[2]
        if api in model_replies.APIS:
            reply = await self._reply_to(model_requests.read(path, headers, raw))
        else:
            reply = model_replies.catalogue(self._scripts) if api == "models" else http_error(404)
        if reply is TRICKLE:
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: 99999999\r\n\r\n")
            while not writer.is_closing():
                writer.write(b" ")
                await asyncio.sleep(0.05)
        if not isinstance(reply, Raw):
            return False
        writer.write(model_replies.http_response(reply))
        return True

    async def _reply_to(self, request):
        script = self._scripts.get(request.model)
        reply = self._next.popleft() if self._next else script.reply_to(request) if script else finish()
        if self._record:
            self._requests[request.model].append(request)
            self._requests[None].append(request)
        if isinstance(reply, Hold):
            reply.reached += 1
            while not reply.released:
                await asyncio.sleep(0.005)
            reply = reply.reply
        return model_replies.write(reply, request) if isinstance(reply, Reply) else reply


def finish_at_once(request):
    """A program that offers no `finish` gets plain text."""
    return finish() if "finish" in request.tools else say("Done.")


if __name__ == "__main__":
    with ScriptedModel(record=False) as instant, suppress(EOFError):
        instant.script("instant", finish_at_once)
        print(instant.url, flush=True)
        input()

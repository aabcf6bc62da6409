"""`watchbill stdio`, spoken to line by line, for what the official client would not send or would not show."""

import itertools
import json
import select
import subprocess

from tests.support.waiting import PATIENCE

TASKS = "io.modelcontextprotocol/tasks"


def envelope(*extensions):
    """What each request of the 2026-07-28 revision carries in place of a handshake."""
    return {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientInfo": {"name": "by-hand", "version": "1"},
        "io.modelcontextprotocol/clientCapabilities": {"extensions": {name: {} for name in extensions}},
    }


class Stdio:
    def __init__(self, watchbill, meta=None, arguments=("stdio",), env=None):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = watchbill.spawn(*arguments, env=env, bufsize=0, **pipes)
        self.meta = meta
        self.notifications = []
        self._ids = itertools.count(1)
        self._unread = b""

    def write(self, line):
        rest = memoryview(line + b"\n")
        while rest:
            rest = rest[self.process.stdin.write(rest) :]

    def send(self, method, params=None, id=None):
        id = next(self._ids) if id is None else id
        params = ({"_meta": self.meta} if self.meta else {}) | (params or {})
        self.write(json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).encode())
        return id

    def answer(self):
        """The next message that is not a notification."""
        while True:
            while b"\n" not in self._unread:
                assert select.select([self.process.stdout], [], [], PATIENCE)[0], "No answer came."
                data = self.process.stdout.read(1 << 20)
                assert data, self.process.stderr.read().decode()
                self._unread += data
            line, _, self._unread = self._unread.partition(b"\n")
            if "id" in (message := json.loads(line)):
                return message
            self.notifications.append(message)

    def ask(self, method, params=None, id=None):
        id = self.send(method, params, id)
        answer = self.answer()
        assert answer["id"] == id
        return answer

    def initialize(self, version="2025-11-25"):
        client = {"name": "by-hand", "version": "1"}
        answer = self.ask("initialize", {"protocolVersion": version, "capabilities": {}, "clientInfo": client})
        self.write(b'{"jsonrpc": "2.0", "method": "notifications/initialized"}')
        return answer

    def start(self, tool, /, **arguments):
        return self.send("tools/call", {"name": tool, "arguments": arguments})

    def result(self, tool, /, **arguments):
        return self.ask("tools/call", {"name": tool, "arguments": arguments})["result"]

    def call(self, tool, /, **arguments):
        result = self.result(tool, **arguments)
        assert not result.get("isError"), result
        assert json.loads(result["content"][0]["text"]) == result["structuredContent"]
        return result["structuredContent"]

    def mistake(self, tool, /, **arguments):
        result = self.result(tool, **arguments)
        assert result["isError"], result
        return result["content"][0]["text"]


def legacy(watchbill, **options):
    session = Stdio(watchbill, **options)
    assert "result" in (answer := session.initialize()), answer
    return session


def modern(watchbill, *extensions):
    return Stdio(watchbill, envelope(*extensions))


# Goes on until the file named by its context exists, and notes each start.
HELD = """
[automations.held]
command = 'read gate; echo started >> "$gate.starts"; until [ -e "$gate" ]; do sleep 0.02; done; echo released'
command_effect = "read"
overlap = true
expose = true
"""
ECHO = """
[automations.echo]
description = "Says what it is told"
command = ["cat"]
default_context = "hello"
overlap = true
expose = true
"""

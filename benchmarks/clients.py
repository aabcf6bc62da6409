"""The thinnest MCP clients, the same for every server, so that the time measured is the server's."""

import asyncio
import itertools
import json
import re
from contextlib import asynccontextmanager, suppress

from tests.support.stdio import envelope

VERSION, NEWEST = "2025-06-18", "2026-07-28"
HELLO = {"protocolVersion": VERSION, "capabilities": {}, "clientInfo": {"name": "benchmarks", "version": "1"}}


class Client:
    ids = itertools.count(1)

    async def request(self, method, **params):
        async with asyncio.timeout(60):
            reply = await self.exchange({"jsonrpc": "2.0", "id": next(self.ids), "method": method, "params": params})
        assert "result" in reply and not reply["result"].get("isError"), reply
        return reply["result"]

    async def call(self, tool, /, **arguments):
        return await self.request("tools/call", name=tool, arguments=arguments)


class Stdio(Client):
    def __init__(self, process):
        self.process, self.waiting = process, {}

    async def exchange(self, message):
        reply = self.waiting[message["id"]] = asyncio.get_running_loop().create_future()
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        return await reply

    async def listen(self):
        async for line in self.process.stdout:
            message = json.loads(line)
            if (reply := self.waiting.pop(message.get("id"), None)) and not reply.done():
                reply.set_result(message)
        for reply in self.waiting.values():
            if not reply.done():
                reply.set_result({"error": "The server ended."})


@asynccontextmanager
async def stdio(command, environment):
    """Yields once the tools are listed."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, env=environment, cwd=environment["HOME"], limit=2**26
    )
    client = Stdio(process)
    listening = asyncio.create_task(client.listen())
    try:
        await client.request("initialize", **HELLO)
        process.stdin.write(b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n')
        client.tools = (await client.request("tools/list"))["tools"]
        yield client
    finally:
        with suppress(ProcessLookupError):
            process.kill()  # mcp-cron can outlive both its input and SIGTERM
        await process.wait()
        listening.cancel()


class Http(Client):
    """One request at a time, on one connection."""

    def __init__(self, reader, writer, head, version):
        self.reader, self.writer, self.head, self.version = reader, writer, head, version

    async def exchange(self, message):
        head = f"{self.head}MCP-Protocol-Version: {self.version}\r\n"
        if self.version == NEWEST:
            head += f"Mcp-Method: {message['method']}\r\nMcp-Name: {message['params']['name']}\r\n"
            message["params"]["_meta"] = envelope()
        body = json.dumps(message).encode()
        self.writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        head = await self.reader.readuntil(b"\r\n\r\n")
        if length := re.search(rb"(?i)content-length: (\d+)", head):
            return json.loads(await self.reader.readexactly(int(length[1])))
        stream = b""
        while size := int(await self.reader.readline(), 16):
            stream += (await self.reader.readexactly(size + 2))[:-2]
        await self.reader.readline()
        return json.loads(re.findall(rb"(?m)^data: ?(.+)", stream)[-1])


@asynccontextmanager
async def http(url, key, version=VERSION):
    address = url.removeprefix("http://")
    reader, writer = await asyncio.open_connection(*address.split(":"))
    head = (
        f"POST /mcp HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {key}\r\n"
        "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
    )
    try:
        yield Http(reader, writer, head, version)
    finally:
        writer.close()

"""A model provider on loopback that speaks three APIs and says exactly what it is told, however wrong."""

import asyncio
import json
import re
from collections import deque
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field


@dataclass
class Reply:
    text: str | None = None
    calls: tuple = ()  # of (id, name, arguments)
    usage: tuple | None = (100, 0, 10)  # input in all, the cached part of it, output
    cut: bool = False


@dataclass
class Raw:
    status: int
    body: object
    headers: dict = field(default_factory=dict)


HANG_UP, TRICKLE = object(), object()


@dataclass
class Request:
    path: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)


def chat_completion(reply, model):
    calls = [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for call_id, name, arguments in reply.calls
    ]
    message = {"role": "assistant", "content": reply.text, "tool_calls": calls or None}
    reason = "length" if reply.cut else "tool_calls" if calls else "stop"
    choice = {"index": 0, "message": message, "finish_reason": reason}
    body = {"id": "chat_1", "object": "chat.completion", "created": 1, "model": model, "choices": [choice]}
    if reply.usage:
        read, cached, written = reply.usage
        body["usage"] = {
            "prompt_tokens": read,
            "prompt_tokens_details": {"cached_tokens": cached},
            "completion_tokens": written,
            "total_tokens": read + written,
        }
    return body


def response(reply, model):
    content = [{"type": "output_text", "text": reply.text, "annotations": []}]
    said = [{"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}]
    calls = [
        {"type": "function_call", "id": f"fc_{index}", "call_id": call_id, "name": name, "arguments": arguments}
        for index, (call_id, name, arguments) in enumerate(reply.calls)
    ]
    read, cached, written = reply.usage
    return {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": model,
        "status": "incomplete" if reply.cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if reply.cut else None,
        "output": (said if reply.text else []) + calls,
        "usage": {
            "input_tokens": read,
            "input_tokens_details": {"cached_tokens": cached},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": read + written,
        },
    }


def message(reply, model):
    calls = [
        {"type": "tool_use", "id": call_id, "name": name, "input": json.loads(arguments)}
        for call_id, name, arguments in reply.calls
    ]
    read, cached, written = reply.usage
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": ([{"type": "text", "text": reply.text}] if reply.text else []) + calls,
        "stop_reason": "max_tokens" if reply.cut else "tool_use" if calls else "end_turn",
        "usage": {"input_tokens": read - cached, "cache_read_input_tokens": cached, "output_tokens": written},
    }


def message_events(body):
    yield {"type": "message_start", "message": {**body, "content": [], "stop_reason": None}}
    for index, block in enumerate(body["content"]):
        if block["type"] == "text":
            empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": body["stop_reason"]}, "usage": body["usage"]}
    yield {"type": "message_stop"}


def event_stream(events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


APIS = {"completions": chat_completion, "responses": response, "messages": message}


class Provider:
    def __init__(self):
        self.replies = deque()
        self.requests = []
        self.connections = []
        self.trickling = asyncio.Event()

    @classmethod
    @asynccontextmanager
    async def open(cls):
        provider = cls()
        async with await asyncio.start_server(provider._serve, "127.0.0.1", 0) as server:
            provider.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            try:
                yield provider
            finally:
                for connection in provider.connections:
                    connection.cancel()
                await asyncio.gather(*provider.connections)

    def will(self, *replies):
        self.replies.extend(replies)

    async def _serve(self, reader, writer):
        self.connections.append(asyncio.current_task())
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while await self._answer(await self._read(reader), writer):
                pass
        writer.close()

    async def _read(self, reader):
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        headers = {name.lower(): value for name, value in re.findall(r"\n([\w-]+): (.*)\r", head)}
        body = await reader.readexactly(int(headers.get("content-length", 0)))
        return Request(head.split()[1].partition("?")[0], headers, body)

    async def _answer(self, request, writer):
        api = APIS.get(request.path.rpartition("/")[2])
        if api:
            self.requests.append(request)
        reply = self.replies.popleft() if api and self.replies else Raw(404, "")
        if reply is HANG_UP:
            return False
        if reply is TRICKLE:
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: 99999\r\n\r\n")
            self.trickling.set()
            while not writer.is_closing():
                writer.write(b" ")
                await asyncio.sleep(0.02)
            return False
        if isinstance(reply, Reply):
            reply = Raw(200, api(reply, request.body["model"]))
            if request.body.get("stream"):
                reply = Raw(200, event_stream(message_events(reply.body)), {"content-type": "text/event-stream"})
        text = isinstance(reply.body, str)
        body = (reply.body if text else json.dumps(reply.body)).encode()
        headers = {"content-type": "text/html" if text else "application/json", "content-length": len(body)}
        lines = "".join(f"{name}: {value}\r\n" for name, value in (headers | reply.headers).items())
        writer.write(f"HTTP/1.1 {reply.status} Scripted\r\n{lines}\r\n".encode() + body)
        return True

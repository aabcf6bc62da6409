"""The three model APIs: their requests read into one form, and replies written in the form that was asked for."""

import json
from dataclasses import dataclass, replace
from itertools import groupby

from tests.support.provider import APIS, Raw, event_stream, message_events

ITEM_ROLES = {"function_call": "assistant", "reasoning": "assistant", "function_call_output": "tool"}


@dataclass(frozen=True)
class Message:
    role: str  # user, assistant or tool
    text: str


@dataclass(frozen=True)
class Request:
    api: str  # messages, responses or completions
    model: str
    instructions: str
    messages: list
    tools: dict  # each tool's input schema, by name
    headers: dict
    body: dict
    raw: str

    @property
    def turn(self):
        """How many turns the model has taken so far."""
        return sum(role == "assistant" for role, _ in groupby(message.role for message in self.messages))

    @property
    def said(self):
        return [message.text for message in self.messages if message.role == "user"]

    @property
    def results(self):
        return [message.text for message in self.messages if message.role == "tool"]


def _text(content):
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content or () if "text" in part)


def _messages(item):
    role = item.get("role") or ITEM_ROLES.get(item["type"], "user")
    content = item.get("content") or item.get("output")
    if role == "user" and isinstance(content, list):  # Anthropic's tool results are parts of a user's message
        return [
            Message("tool", _text(part.get("content"))) if "tool_use_id" in part else Message(role, _text([part]))
            for part in content
        ]
    return [Message(role, _text(content))]


def read(api, headers, raw):
    body = json.loads(raw)
    items = body.get("messages") or body["input"]
    everything = [Message("user", items)] if isinstance(items, str) else [m for item in items for m in _messages(item)]
    system = [message for message in everything if message.role in ("system", "developer")]
    instructions = [_text(body.get("system") or body.get("instructions")), *(message.text for message in system)]
    tools = [tool.get("function", tool) for tool in body.get("tools") or ()]
    return Request(
        api=api,
        model=body["model"],
        instructions="\n".join(filter(None, instructions)),
        messages=[message for message in everything if message not in system],
        tools={tool["name"]: tool.get("parameters") or tool.get("input_schema") for tool in tools if "name" in tool},
        headers=headers,
        body=body,
        raw=raw.decode(),
    )


def _completion_stream(body):
    choice = body["choices"][0]
    calls = [{"index": index, **call} for index, call in enumerate(choice["message"]["tool_calls"] or ())]
    chunk = body | {"object": "chat.completion.chunk", "usage": None}
    chunks = (
        chunk | {"choices": [{"index": 0, "delta": choice["message"] | {"tool_calls": calls or None}}]},
        chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]},
        chunk | {"choices": [], "usage": body.get("usage")},
    )
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"


def _response_events(body):
    yield {"type": "response.created", "response": body | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(body["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            empty, kind, delta = {"content": []}, "output_text", _text(item["content"])
        else:
            empty, kind, delta = {"arguments": ""}, "function_call_arguments", item["arguments"]
        yield {"type": "response.output_item.added", "item": item | empty, **place}
        yield {"type": f"response.{kind}.delta", "content_index": 0, "delta": delta, "logprobs": [], **place}
        yield {"type": "response.output_item.done", "item": item, **place}
    yield {"type": f"response.{body['status']}", "response": body}


STREAMS = {
    "completions": _completion_stream,
    "responses": lambda body: event_stream(e | {"sequence_number": n} for n, e in enumerate(_response_events(body))),
    "messages": lambda body: event_stream(message_events(body)),
}


def write(reply, request):
    calls = [(given or f"call_{request.turn}_{n}", *rest) for n, (given, *rest) in enumerate(reply.calls)]
    body = APIS[request.api](replace(reply, calls=calls), request.model)
    if request.body.get("stream"):
        return Raw(200, STREAMS[request.api](body), {"content-type": "text/event-stream"})
    return Raw(200, body)


def catalogue(names):
    models = [{"id": name, "object": "model", "type": "model", "created": 1, "owned_by": "tests"} for name in names]
    return Raw(200, {"object": "list", "data": models, "has_more": False})


def http_response(raw):
    body = (raw.body if isinstance(raw.body, str) else json.dumps(raw.body)).encode()
    headers = {"content-type": "application/json", "content-length": len(body)} | raw.headers
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {raw.status} Scripted\r\n{lines}\r\n".encode() + body

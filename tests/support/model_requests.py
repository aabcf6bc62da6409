"""The requests of the three model APIs, read into one form."""

import json
from dataclasses import dataclass
from itertools import groupby

ITEM_ROLES = {"function_call": "assistant", "reasoning": "assistant", "function_call_output": "tool"}


@dataclass(frozen=True)
class Message:
    role: str  # user, assistant or tool
    text: str


@dataclass(frozen=True)
class Request:
    path: str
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


def read(path, headers, raw):
    body = json.loads(raw)
    items = body.get("messages") or body["input"]
    everything = [Message("user", items)] if isinstance(items, str) else [m for item in items for m in _messages(item)]
    system = [message for message in everything if message.role in ("system", "developer")]
    instructions = [_text(body.get("system") or body.get("instructions")), *(message.text for message in system)]
    tools = [tool.get("function", tool) for tool in body.get("tools") or ()]
    return Request(
        path=path,
        api=path.rpartition("/")[2],
        model=body["model"],
        instructions="\n".join(filter(None, instructions)),
        messages=[message for message in everything if message not in system],
        tools={tool["name"]: tool.get("parameters") or tool.get("input_schema") for tool in tools if "name" in tool},
        headers=headers,
        body=body,
        raw=raw.decode(),
    )

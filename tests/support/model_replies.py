"""A scripted reply, written in the form of the API that was asked, however wrong it is."""

import json
from dataclasses import dataclass, field, replace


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
            empty, kind, delta = {"content": []}, "output_text", item["content"][0]["text"]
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
    kind, text = ("text/html", raw.body) if isinstance(raw.body, str) else ("application/json", json.dumps(raw.body))
    body = text.encode()
    headers = {"content-type": kind, "content-length": len(body)} | raw.headers
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {raw.status} Scripted\r\n{lines}\r\n".encode() + body

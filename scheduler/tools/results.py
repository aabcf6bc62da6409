"""Turns what an MCP server says into our own terms: a listed tool into a Tool, and its answer into text."""

import json
from collections.abc import Iterable

import mcp_types as types

from scheduler.config.values import Effect, nearest
from scheduler.errors import NotReady
from scheduler.tools.endpoints import Endpoint
from scheduler.tools.tool import MAX_RESULT_BYTES, Result, Tool

OVERSIZED = Result(
    f"The call was made, but its result is over the limit of {MAX_RESULT_BYTES // 1_000_000} MB and was dropped. "
    "Ask for less at a time, and do not repeat a call that changes something.",
    failed=True,
)


def tools_of(endpoint: Endpoint, listed: Iterable[types.Tool]) -> tuple[Tool, ...]:
    by_name = {tool.name: tool for tool in listed}
    effects = dict(endpoint.effects)
    for name in effects:
        # Ignoring a misspelt override would leave the real tool with the effect that its owner distrusts.
        if name not in by_name:
            raise NotReady(
                f"Connector '{endpoint.name}' has no tool '{name}'.{nearest(name, list(by_name))} "
                f"Correct or remove it in connectors.{endpoint.name}.effects."
            )
    return tuple(
        Tool(
            f"{endpoint.name}.{name}",
            tool.description or tool.title or "",
            tool.input_schema,
            effects.get(name) or _effect(tool.annotations),
        )
        for name, tool in by_name.items()
    )


def _effect(hints: types.ToolAnnotations | None) -> Effect:
    if hints and hints.read_only_hint:
        return Effect.READ
    if hints and hints.destructive_hint is False:
        return Effect.WRITE
    return Effect.DESTRUCTIVE


def result_of(answer: types.CallToolResult) -> Result:
    parts = [_text(block) for block in answer.content]
    if answer.structured_content is not None and not _repeats(answer):
        parts.append(json.dumps(answer.structured_content, ensure_ascii=False))
    text = "\n".join(parts)
    if len(text.encode(errors="replace")) > MAX_RESULT_BYTES:
        return OVERSIZED
    return Result(text, failed=answer.is_error)


def _repeats(answer: types.CallToolResult) -> bool:
    """Whether the text already says what the structured content does, so that the model need not pay for both."""
    texts = [block.text for block in answer.content if isinstance(block, types.TextContent)]
    structured = answer.structured_content
    # SDKs put a bare value or a list under a single key, and give each item a text block.
    wrapped = list(structured.values()) if isinstance(structured, dict) and len(structured) == 1 else []
    values = [_parsed(text) for text in texts]
    return bool(texts) and any(form in (texts, values, *texts, *values) for form in (structured, *wrapped))


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _text(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[link: {block.name}, {block.uri}]"
    if not isinstance(block, types.EmbeddedResource):
        return _note(f"{block.type}: {block.mime_type}", block.data)
    if isinstance(block.resource, types.TextResourceContents):
        return f"[resource: {block.resource.uri}]\n{block.resource.text}"
    return _note(f"resource: {block.resource.uri}", block.resource.blob)


def _note(what: str, base64: str) -> str:
    return f"[{what}, {len(base64.rstrip('=')) * 3 // 4:,} bytes, not shown]"

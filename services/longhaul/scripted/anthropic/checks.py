"""Finds what the real Messages API would refuse in a request, and words it as that does."""

import base64
import hashlib
import re
import struct
from collections.abc import Iterator

from longhaul.scripted.anthropic.conversation import blocks
from longhaul.scripted.replies import Json
from longhaul_contracts import limits

_CALL_ID = re.compile(r"[a-zA-Z0-9_-]+")
_TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_CACHE_MARKS = 4
_IMAGE_BYTES = 5 * limits.MIB
_IMAGE_PIXELS = 8000
_IMAGE_STARTS = {
    "image/png": b"\x89PNG",
    "image/jpeg": b"\xff\xd8\xff",
    "image/gif": b"GIF8",
    "image/webp": b"RIFF",
}


def sign(thinking: str) -> str:
    """It has no key, so that any instance can check it."""
    return base64.b64encode(hashlib.sha384(ascii(thinking).encode()).digest()).decode()


def mistakes(request: Json) -> Iterator[str]:
    names = [each["name"] for each in request.get("tools", [])]
    if len(names) != len(set(names)):
        yield "tools: Tool names must be unique."
    for at, name in enumerate(names):
        if not _TOOL_NAME.fullmatch(name):
            yield f"tools.{at}.name: String should match pattern '^{_TOOL_NAME.pattern}$'"
    marked = [*request.get("tools", []), *blocks(request.get("system"))]
    for at, message in enumerate(request["messages"]):
        if not message["content"]:
            yield f"messages.{at}: all messages must have non-empty content"
        for number, block in enumerate(blocks(message["content"])):
            marked.append(block)
            yield from (f"messages.{at}.content.{number}: {x}" for x in _block(block, names))
    if (marks := sum(bool(each.get("cache_control")) for each in marked)) > _CACHE_MARKS:
        yield f"A maximum of 4 blocks with cache_control may be provided. Found {marks}."
    yield from _order(request["messages"])


def _order(messages: list[Json]) -> Iterator[str]:
    # The API joins neighbours that have one role.
    turns: list[tuple[int, str, list[Json]]] = []
    for at, message in enumerate(messages):
        if message["role"] == "system":
            continue
        if not turns or turns[-1][1] != message["role"]:
            turns.append((at, message["role"], []))
        turns[-1][2].extend(blocks(message["content"]))
    if not turns:
        yield "messages: at least one message is required"
    seen: set[str] = set()
    open_calls: list[str] = []
    for at, _, content in [*turns, (len(messages), "user", [])]:
        results = [each["tool_use_id"] for each in content if each["type"] == "tool_result"]
        leading = {each.get("tool_use_id") for each in content[: len(results)]}
        if missing := ", ".join(each for each in open_calls if each not in leading):
            yield (
                f"messages.{at - 1}: `tool_use` ids were found without `tool_result` blocks "
                f"immediately after: {missing}."
            )
        if stray := ", ".join(sorted(set(results) - set(open_calls))):
            yield f"messages.{at}: unexpected `tool_use_id` found in `tool_result` blocks: {stray}."
        if len(results) != len(set(results)):
            yield f"messages.{at}: each tool_use must have a single result."
        open_calls = [each["id"] for each in content if each["type"] == "tool_use"]
        for call_id in open_calls:
            if call_id in seen:
                yield f"messages.{at}: `tool_use` ids must be unique"
            seen.add(call_id)
    if turns and turns[-1][1] != "user":
        yield "This model does not support prefill. The conversation must end with a user message."


def _block(block: Json, tools: list[str]) -> Iterator[str]:
    match block:
        case {"type": "text"} if not block["text"].strip():
            yield "text content blocks must contain non-whitespace text"
        case {"type": "thinking", "signature": "scripted"}:
            pass  # Stored conversations hold it: an earlier release signed every thought so.
        case {"type": "thinking"} if block.get("signature") != sign(block["thinking"]):
            yield "Invalid `signature` in `thinking` block"
        case {"type": "tool_use"} if not _CALL_ID.fullmatch(block["id"]):
            yield f"tool_use.id: String should match pattern '^{_CALL_ID.pattern}$'"
        case {"type": "tool_use"} if not isinstance(block["input"], dict):
            yield "tool_use.input: Input should be a valid dictionary"
        case {"type": "tool_result", "is_error": True} if not block.get("content"):
            yield "tool_result: content cannot be empty if `is_error` is true"
        case {"type": "tool_result", "content": list(content)}:
            for each in content:
                yield from _block(each, tools)
        case {"type": "tool_reference", "tool_name": name} if name not in tools:
            yield f"Tool reference '{name}' not found in available tools"
        case {"type": "image", "source": {"media_type": kind, "data": data}}:
            yield from _image(kind, data)


def _image(media_type: str, data: str) -> Iterator[str]:
    head = base64.b64decode(data[:32]).ljust(24, b"\0")
    if len(data) > _IMAGE_BYTES:
        yield f"image exceeds 5 MB maximum: {len(data)} bytes > {_IMAGE_BYTES} bytes"
    elif media_type not in _IMAGE_STARTS or not head.startswith(_IMAGE_STARTS[media_type]):
        yield f"Image does not match the provided media type {media_type}"
    elif media_type == "image/png" and max(struct.unpack(">II", head[16:])) > _IMAGE_PIXELS:
        yield "At least one of the image dimensions exceed max allowed size: 8000 pixels"

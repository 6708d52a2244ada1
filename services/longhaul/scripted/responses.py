"""Speaks the streamed OpenAI Responses API for the scripted model, with Codex's tools."""

import asyncio
import itertools
import json
import re
import secrets
from collections.abc import AsyncIterator, Iterator
from typing import Any

from starlette.responses import Response, StreamingResponse

from longhaul.scripted import dialogue, notes, steering
from longhaul.scripted.dialogue import Move
from longhaul.scripted.script import Ask, Fail, Say, Shell, Sleep, Spend, Think, Tool

Json = dict[str, Any]

_DELTA_CHARS = 256
_PING_SECONDS = 10
_YIELD_MS = 30_000
# It tells a shell step, which waits for its command, from a tool step that leaves one running.
_SHELL_CALL = "shell_"
_RUNNING = re.compile(r"Chunk ID: .*\nWall time: .*\nProcess running with session ID (\d+)\n")
# What Codex says in the user's name.
_CONTEXT = re.compile(r"</?(environment_context|turn_aborted|skill|image)\b|# AGENTS\.md instr")
_COMPACT = "You are performing a CONTEXT CHECKPOINT COMPACTION."
_COMPACTED = "Another language model started to solve this problem"
# These take a text, which a step gives as `input.input`.
_FREEFORM = ("exec", "apply_patch")
# Codex's own, which a request may leave unlisted.
_OWN = ("exec_command", "list_mcp_resources", "read_mcp_resource", "view_image", "write_stdin")
# The tools that are described within `exec`, and the MCP servers whose tools are not listed.
_NESTED = re.compile(r"^### `([\w-]+)`", re.MULTILINE)
_DEFERRED = re.compile(r"^- (mcp__\w+)", re.MULTILINE)


def refusal(status: int, code: str, message: str) -> Response:
    error = {"type": "invalid_request_error", "code": code, "message": message}
    return Response(json.dumps({"error": error}), status, media_type="application/json")


async def respond(request: Json) -> Response:
    if not request.get("stream"):
        return refusal(400, "unsupported_value", "The scripted model only streams. Set stream.")
    items = request["input"]
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    moves = _moves(items)
    first = list(itertools.islice(moves, 1))
    if first and isinstance(first[0].step, Fail):
        return refusal(400, "invalid_prompt", first[0].step.fail)
    response = {
        "id": f"resp_{secrets.token_hex(12)}",
        "object": "response",
        "model": request["model"],
        "status": "in_progress",
        "output": [],
    }
    events = _events(response, itertools.chain(first, moves), _tools(request, items))
    lines = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" async for event in events)
    return StreamingResponse(lines, media_type="text/event-stream")


def _moves(items: list[Json]) -> Iterator[Move]:
    entries = list(_conversation(items))
    match [each for each in entries if not isinstance(each, dialogue.Steered)][-1:]:
        case [dialogue.Prompted(text)] if text.startswith(_COMPACT):
            made = (item.get("call_id") or item.get("id") or "" for item in items)
            return iter([Move(secrets.token_hex(6), Say(say=notes.bookmark(made, ())))])
        case [dialogue.Returned(call_id, output)] if call_id.startswith(_SHELL_CALL):
            if running := _RUNNING.match(output):
                given = {"session_id": int(running[1]), "yield_time_ms": _YIELD_MS}
                # With no place in its id, the poll leaves the play where it is.
                again = _SHELL_CALL + secrets.token_hex(6)
                return iter([Move(again, Tool(tool="write_stdin", input=given))])
    return dialogue.reply(entries)


def _conversation(items: list[Json]) -> Iterator[dialogue.Entry]:
    replied, questions = False, set()
    for item in items:
        if item.get("type", "").endswith("_call_output"):
            output = "\n".join(_texts(item["output"]))
            asked = item["call_id"] in questions
            yield dialogue.Returned(item["call_id"], _answer(output) if asked else output)
        elif "call_id" in item:
            replied = False
            if item.get("name") == "request_user_input":
                questions.add(item["call_id"])
        elif item.get("role") == "assistant" or item.get("type") == "reasoning":
            replied = True
        elif item.get("role") == "user":
            if replied:
                replied = False
                yield dialogue.Ended()
            yield from filter(None, map(_entry, _texts(item["content"])))
    if replied:
        yield dialogue.Ended()


def _entry(text: str) -> dialogue.Entry | None:
    if not text or notes.is_note(text) or _CONTEXT.match(text):
        return None
    summary = text.rpartition("\n")[2] if text.startswith(_COMPACTED) else text
    if bookmark := notes.read_bookmark(summary):
        return dialogue.Resumed(*bookmark)
    if steering.is_steer(text):
        return dialogue.Steered(steering.find(text)[-1])
    return dialogue.Prompted(text)


def _texts(content: str | list[Json] | None) -> list[str]:
    return [content] if isinstance(content, str) else [x.get("text", "") for x in content or []]


def _answer(output: str) -> str:
    try:
        return ", ".join(json.loads(output)["answers"]["question"]["answers"])
    except (KeyError, TypeError, ValueError):
        return output


def _tools(request: Json, items: list[Json]) -> list[str]:
    """The names on offer. Last comes `mcp__<server>__` for each server whose tools are unlisted."""
    names = []
    for offer in (tool for each in (request, *items) for tool in each.get("tools") or []):
        space = offer["name"] + "__" if offer.get("name", "").startswith("mcp__") else ""
        for tool in offer.get("tools", [offer]):
            names.append(space + tool.get("name", ""))
            names += _NESTED.findall(tool.get("description", ""))
    told = (_texts(item.get("content")) for item in items if item.get("role") == "developer")
    return names + [f"{each}__" for each in _DEFERRED.findall("\n".join(itertools.chain(*told)))]


async def _events(response: Json, moves: Iterator[Move], tools: list[str]) -> AsyncIterator[Json]:
    yield {"type": "response.created", "response": response}
    indexes, tokens = itertools.count(), 0
    for move in moves:
        # Writing to a client that keeps up never waits, and other requests need their turn.
        await asyncio.sleep(0)
        match step := move.step:
            case Say() | Think() | Shell() | Tool() | Ask():
                index = next(indexes)
                for event in _item(move.id, step, tools):
                    yield {**event, "output_index": index}
            case Sleep():
                pings, rest = divmod(step.sleep, _PING_SECONDS)
                for _ in range(int(pings)):
                    await asyncio.sleep(_PING_SECONDS)
                    yield {"type": "response.in_progress", "response": response}
                await asyncio.sleep(rest)
            case Spend():
                tokens += step.usage.tokens
            case Fail():
                failed = {
                    "status": "failed",
                    "error": {"code": "invalid_prompt", "message": step.fail},
                }
                yield {"type": "response.failed", "response": response | failed}
                return
    usage = {"input_tokens": tokens, "output_tokens": 0, "total_tokens": tokens}
    done = {"status": "completed", "usage": usage}
    yield {"type": "response.completed", "response": response | done}


def _item(move_id: str, step: Say | Think | Shell | Tool | Ask, tools: list[str]) -> Iterator[Json]:
    item: Json
    whole: Json
    match step:
        case Say(say=text):
            item = {"type": "message", "id": f"msg_{move_id}", "role": "assistant", "content": []}
            whole = {"content": [{"type": "output_text", "text": text, "annotations": []}]}
            delta = {"type": "response.output_text.delta", "content_index": 0}
        case Think(think=text):
            item = {"type": "reasoning", "id": f"rs_{move_id}", "summary": []}
            whole = {"summary": [{"type": "summary_text", "text": text}]}
            delta = {"type": "response.reasoning_summary_text.delta", "summary_index": 0}
        case _:
            item, whole, delta, text = _call(move_id, step, tools), {}, {}, ""
    yield {"type": "response.output_item.added", "item": item}
    for at in range(0, len(text), _DELTA_CHARS):
        yield {**delta, "item_id": item["id"], "delta": text[at : at + _DELTA_CHARS]}
    yield {"type": "response.output_item.done", "item": item | whole}


def _call(move_id: str, step: Shell | Tool | Ask, tools: list[str]) -> Json:
    call_id = move_id if move_id.startswith(_SHELL_CALL) else f"call_{move_id}"
    given: Json
    match step:
        case Shell():
            call_id, name = _SHELL_CALL + move_id, "exec_command"
            given = {"cmd": step.shell, "yield_time_ms": _YIELD_MS}
        case Tool():
            name, given = _full_name(step.tool, tools), step.input
        case Ask():
            # Codex refuses a question with no options.
            options = [{"label": label, "description": ""} for label in step.options or ["Other"]]
            question = {"id": "question", "header": "Question", "question": step.ask}
            name, given = "request_user_input", {"questions": [{**question, "options": options}]}
    call = {"call_id": call_id, "name": name}
    if name in _FREEFORM:
        return {"type": "custom_tool_call", **call, "input": str(given.get("input", ""))}
    if found := re.fullmatch(r"(mcp__.+?)__(.+)", name):
        call |= {"namespace": found[1], "name": found[2]}
    return {"type": "function_call", **call, "arguments": json.dumps(given)}


def _full_name(name: str, tools: list[str]) -> str:
    name = name.replace("-", "_")
    if name in (*tools, *_OWN, *_FREEFORM) or name.startswith("mcp__"):
        return name
    listed = (each for each in tools if each.split("__", 2)[2:] == [name])
    unlisted = (each + name for each in tools if each.endswith("__"))
    return next(itertools.chain(listed, unlisted), name)

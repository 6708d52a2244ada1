"""Speaks the Anthropic Messages API for the scripted model, with the tools that it is offered."""

import asyncio
import html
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
from longhaul_contracts import limits

Json = dict[str, Any]

_DELTA_CHARS = 256
_PING_SECONDS = 10
_UNSTREAMED_BYTES = 16 * limits.MIB
# Claude Code words an answer as "question"="answer", and does not escape either.
_ANSWER = re.compile(r'"="(.*?)"(?:\. [A-Z]| notes: )', re.DOTALL)
# Claude Code drops an empty reply from the conversation, and asks again with this.
_AFTER_SILENCE = "<system-reminder>\n[Your previous response had no visible output."
# What it says in the user's name after an interrupt, and after a call that was deferred.
_INTERRUPTED = "[Request interrupted by user"
_CONTINUE = "Continue from where you left off."
# What it says beside an image, and in place of an image or a document that it has dropped.
_ABOUT_MEDIA = re.compile(
    r"\[(Image:? (source:|original)|(Image|Document) (removed|could not be processed):) "
)
_ENDED_TASKS_SCRIPT = re.compile(r'<summary>Background command "(\[\{.*\}\])" ')
_MCP_TOOL = re.compile(r"^mcp__[\w-]+", re.MULTILINE)
# How OpenCode asks for a title or a summary. Such a request quotes the script.
_ASIDE = re.compile(r"You are an? (title generator|[\w ]*summariz)")
_ASIDE_REPLY = "A scripted session"
# After a 400 or 422, Claude Code tries again a dozen times, each with one feature fewer.
_FAILED = 424


def refusal(status: int, kind: str, message: str) -> Response:
    return Response(json.dumps(_error(kind, message)), status, media_type="application/json")


async def respond(request: Json) -> Response:
    if _is_aside(request):
        moves = iter([Move("", Say(say=_ASIDE_REPLY))])
    else:
        moves = dialogue.reply(list(_conversation(request["messages"])))
    message = {
        "id": f"msg_{secrets.token_hex(12)}",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": {"input_tokens": 0, "output_tokens": 0},
    }
    first = list(itertools.islice(moves, 1))
    if first and isinstance(first[0].step, Fail):
        return refusal(_FAILED, "invalid_request_error", first[0].step.fail)
    events = _events(message, itertools.chain(first, moves), _tools(request))
    if not request.get("stream"):
        return await _whole(message, events)
    lines = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" async for event in events)
    return StreamingResponse(lines, media_type="text/event-stream")


def _is_aside(request: Json) -> bool:
    system = _blocks(request.get("system"))
    return not request.get("tools") and any(_ASIDE.match(each["text"]) for each in system)


def _conversation(messages: list[Json]) -> Iterator[dialogue.Entry]:
    for message in messages:
        blocks = _blocks(message["content"])
        if message["role"] == "assistant":
            if not any(block["type"] == "tool_use" for block in blocks):
                yield dialogue.Ended()
            continue
        after_call = any(block["type"] == "tool_result" for block in blocks)
        for block in blocks:
            text = block.get("text", "")
            if block["type"] == "tool_result":
                output = "\n".join(each.get("text", "") for each in _blocks(block.get("content")))
                # For older models, Claude Code puts its reminders at the end of the result.
                output, _, reminders = output.partition("<system-reminder>")
                answer = _ANSWER.search(output)
                yield dialogue.Returned(block["tool_use_id"], answer[1] if answer else output)
                yield from map(dialogue.Steered, steering.find(reminders))
            elif text.startswith(_AFTER_SILENCE):
                yield dialogue.Ended()
            elif message["role"] == "system" or text.startswith("<system-reminder>"):
                scripts = map(html.unescape, _ENDED_TASKS_SCRIPT.findall(text))
                yield from map(dialogue.Steered, [*steering.find(text), *scripts])
            elif notes.is_note(text) or text.startswith(_INTERRUPTED) or _ABOUT_MEDIA.match(text):
                pass
            elif bookmark := notes.read_bookmark(text):
                yield dialogue.Resumed(*bookmark)
            elif steering.is_steer(text):
                yield dialogue.Steered(steering.find(text)[-1])
            elif text and not (after_call and text.strip() == _CONTINUE):
                yield dialogue.Prompted(text)


def _tools(request: Json) -> list[str]:
    """Claude Code names MCP tools in a reminder, and offers them only once they are looked up."""
    blocks = (block for message in request["messages"] for block in _blocks(message["content"]))
    named = [name for block in blocks for name in _MCP_TOOL.findall(block.get("text", ""))]
    return [tool["name"] for tool in request.get("tools", [])] + named


def _blocks(content: str | list[Json] | None) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


async def _events(message: Json, moves: Iterator[Move], tools: list[str]) -> AsyncIterator[Json]:
    yield {"type": "message_start", "message": message}
    indexes = itertools.count()
    tokens, stop_reason = 0, "end_turn"
    for move in moves:
        # Writing to a client that keeps up never waits, and other requests need their turn.
        await asyncio.sleep(0)
        match step := move.step:
            case Say():
                start: Json = {"type": "text", "text": ""}
                for event in _block(next(indexes), start, _deltas("text", step.say), move):
                    yield event
            case Think():
                start = {"type": "thinking", "thinking": "", "signature": "scripted"}
                for event in _block(next(indexes), start, _deltas("thinking", step.think), move):
                    yield event
            case Shell() | Tool() | Ask():
                name, arguments = _tool_use(step, tools)
                call_id, stop_reason = f"toolu_{move.id}", "tool_use"
                start = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": json.dumps(arguments)}]
                for event in _block(next(indexes), start, deltas, move):
                    yield event
            case Sleep():
                pings, rest = divmod(step.sleep, _PING_SECONDS)
                for _ in range(int(pings)):
                    await asyncio.sleep(_PING_SECONDS)
                    yield {"type": "ping"}
                await asyncio.sleep(rest)
            case Spend():
                tokens += step.usage.tokens
            case Fail():
                yield _error("invalid_request_error", step.fail)
                return
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": stop_reason, "stop_sequence": None},
        "usage": {"input_tokens": tokens, "output_tokens": 0},
    }
    yield {"type": "message_stop"}


def _deltas(field: str, text: str) -> list[Json]:
    starts = range(0, len(text), _DELTA_CHARS)
    return [{"type": f"{field}_delta", field: text[at : at + _DELTA_CHARS]} for at in starts]


def _block(index: int, start: Json, deltas: list[Json], move: Move) -> Iterator[Json]:
    # The API gives a text no id. Claude Code passes this one on, and the provider logs it.
    yield {"type": "content_block_start", "index": index, "content_block": start, "id": move.id}
    for delta in deltas:
        yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index}


def _tool_use(step: Shell | Tool | Ask, tools: list[str]) -> tuple[str, Json]:
    match step:
        case Shell():
            return "bash" if "bash" in tools else "Bash", {"command": step.shell}
        case Tool():
            return _offered(step.tool, tools), step.input
        case Ask():
            options = [{"label": label, "description": ""} for label in step.options]
            question = {"question": step.ask, "header": "Question", "options": options}
            return "AskUserQuestion", {"questions": [{**question, "multiSelect": False}]}


def _offered(tool: str, tools: list[str]) -> str:
    """Claude Code calls a server's tool mcp__<server>__<tool>, and OpenCode <server>_<tool>."""
    served = [name for name in tools if name.split("__", 2)[2:] == [tool]]
    served += [name for name in tools if name.endswith(f"_{tool}") and "__" not in name]
    if tool in tools or served:
        return tool if tool in tools else min(served, key=len)
    # OpenCode would run its `bash` for `Bash`, though the two take different inputs.
    return f"unknown_{tool}" if tool.lower() in tools else tool


async def _whole(message: Json, events: AsyncIterator[Json]) -> Response:
    content, size = message["content"], 0
    async for event in events:
        match event:
            case {"content_block": block}:
                content.append(block)
            case {"delta": {"text": text} | {"thinking": text}}:
                content[-1][content[-1]["type"]] += text
            case {"delta": {"partial_json": arguments}}:
                content[-1]["input"] = json.loads(arguments)
            case {"delta": ending, "usage": usage}:
                message.update(ending, usage=usage)
            case {"error": error}:
                return refusal(_FAILED, error["type"], error["message"])
        if (size := size + len(json.dumps(event))) > _UNSTREAMED_BYTES:
            return refusal(400, "invalid_request_error", "This reply is too long. Stream it.")
    return Response(json.dumps(message), media_type="application/json")


def _error(kind: str, message: str) -> Json:
    return {"type": "error", "error": {"type": kind, "message": message}}

"""Finds the conversation in Claude Code's history, a tree of entries linked by `parentUuid`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from longhaul.client.histories.sheet import Sheet
from longhaul.client.histories.source import Record, Source
from longhaul_contracts.events import ToolKind, ToolStatus
from longhaul_contracts.histories import Ended

_BOOKKEEPING = {
    *("agent-color", "agent-name", "agent-setting", "ai-title", "api-request", "api-request-blob"),
    *("api-request-route", "api-request-shape", "atis-latch", "attachment", "attribution-snapshot"),
    *("call-started", "content-replacement", "cost-state", "custom-title", "file-history-delta"),
    *("file-history-snapshot", "last-prompt", "mode", "permission-mode", "pr-link", "progress"),
    *("queue-operation", "summary", "system", "tag", "tools-used", "worktree-state"),
}
_KINDS: dict[str, ToolKind] = {
    **dict.fromkeys(("Bash", "Monitor", "PowerShell"), "shell"),
    **dict.fromkeys(("Edit", "MultiEdit", "NotebookEdit", "Write"), "edit"),
    **dict.fromkeys(("Glob", "Grep"), "search"),
    **dict.fromkeys(("WebFetch", "WebSearch"), "fetch"),
    "Read": "read",
}
# What Claude Code says in the user's name. A command or a notice may start a turn of its own.
_WRAPPER = re.compile(
    r"\s*<(system-reminder|(?:local-)?command-\w+|bash-(?:input|stdout|stderr)|ide_\w+"
    r"|task-notification|user-prompt-submit-hook|session-start-hook)>"
)
_STARTS_A_TURN = ("<command-", "<task-notification>")
_REMINDER, _REMINDER_END = "\n<system-reminder>", "</system-reminder>"
_INTERRUPTED = "[Request interrupted by user"


@dataclass(frozen=True, slots=True)
class _Node:
    number: int
    offset: int
    parent: str | None
    # The entry on the line before, which stands in for a parent that was lost.
    previous: str | None
    # The reply that it is a block of, and the calls that it has the results of.
    reply: str | None
    results: tuple[str, ...]


def owns(record: Record) -> bool:
    return "parentUuid" in record and isinstance(record.get("uuid"), str)


def copy(source: Source, sheet: Sheet) -> None:
    nodes, last = _index(source)
    chain = _chain(source, nodes, last)
    for node in sorted(_with_parallel_calls(nodes, chain), key=lambda each: each.number):
        _take(source, node.number, source.at(node.offset), sheet)


def _index(source: Source) -> tuple[dict[str, _Node], str | None]:
    """The main line's entries by id, and the last in which the user or the model speaks."""
    nodes: dict[str, _Node] = {}
    previous = last = None
    for number, offset, record in source.lines():
        reply, results, speaks = None, [], False
        match record:
            case {"type": "user" | "assistant", "uuid": str(), "message": dict(message)}:
                reply, speaks = message.get("id"), not record.get("isMeta")
                blocks = _blocks(message.get("content"))
                results = [str(each["tool_use_id"]) for each in blocks if "tool_use_id" in each]
            case {"type": str(kind)} if kind in _BOOKKEEPING:
                pass
            case _:
                source.unknown(number, "record", record)
        entry_id = record.get("uuid")
        if not isinstance(entry_id, str) or entry_id in nodes or record.get("isSidechain"):
            continue
        # A compaction starts a new root, which names what went before it.
        parent = record.get("parentUuid") or record.get("logicalParentUuid")
        nodes[entry_id] = _Node(number, offset, _id(parent), previous, _id(reply), tuple(results))
        previous, last = entry_id, entry_id if speaks else last
    return nodes, last


def _id(value: Any) -> str | None:
    return str(value) if value else None


def _chain(source: Source, nodes: dict[str, _Node], at: str | None) -> dict[str, _Node]:
    chain: dict[str, _Node] = {}
    while at and at not in chain:
        node = chain[at] = nodes[at]
        at = node.parent
        if at and at not in nodes:
            source.skip(node.number, "follows an entry that is not in the file")
            at = node.previous
    return chain


def _with_parallel_calls(nodes: dict[str, _Node], chain: dict[str, _Node]) -> Iterator[_Node]:
    """Each result of a reply's several calls is its own call's child, so most are off the chain."""
    replies = {each.reply for each in chain.values() if each.reply}
    answered = {call for each in chain.values() for call in each.results}
    for entry_id, node in nodes.items():
        parent = nodes.get(node.parent or "")
        is_result = parent and parent.reply in replies and set(node.results) - answered
        if entry_id in chain or node.reply in replies or is_result:
            yield node


def _take(source: Source, number: int, record: Record, sheet: Sheet) -> None:
    match record:
        case {"isMeta": True} | {"attachment": {"isMeta": True}}:
            pass
        case {"isCompactSummary": True} if sheet.has_words:  # What it sums up has been taken.
            pass
        case {"isApiErrorMessage": True, "message": {"content": content}}:
            sheet.failed(_text(content))
        case {"type": "assistant", "message": {"model": "<synthetic>"}}:
            pass
        case {"type": "assistant", "message": dict(message)}:
            for block in _blocks(message.get("content")):
                if not _from_the_model(block, sheet):
                    source.unknown(number, "block", block)
        case {"type": "user", "message": dict(message)}:
            _from_the_user(source, number, record, _blocks(message.get("content")), sheet)
        case {"type": "attachment", "attachment": {"type": "queued_command", "prompt": content}}:
            if text := _unwrapped(_text(content)):
                sheet.prompted(text, steer=True)


def _from_the_model(block: Record, sheet: Sheet) -> bool:
    match block:
        case {"type": "text", "text": str(text)}:
            sheet.said(text)
        case {"type": "thinking", "thinking": str(text)}:
            sheet.reasoned(text)
        case {"type": "tool_use", "id": str(call_id), "name": str(name), "input": given}:
            kind = "mcp" if name.startswith("mcp__") else _KINDS.get(name, "other")
            sheet.called(call_id, name, kind, given)
        case _:
            return block.get("type") == "redacted_thinking"
    return True


def _from_the_user(
    source: Source, number: int, record: Record, blocks: list[Record], sheet: Sheet
) -> None:
    texts, after_call = [], False
    for block in blocks:
        match block:
            case {"type": "tool_result", "tool_use_id": str(call_id)}:
                output = _without_reminders(_text(block.get("content")))
                sheet.returned(call_id, _status(record, block), output)
                after_call = True
            case {"type": "text", "text": str(text)} if text.startswith(_INTERRUPTED):
                sheet.add(Ended(status="interrupted"))
            case {"type": "text", "text": str(text)}:
                if text.startswith(_STARTS_A_TURN) and not after_call:
                    sheet.add(Ended())
                texts.append(_unwrapped(text))
            case {"type": "image" | "document"}:
                texts.append(_text([block]))
            case _:
                source.unknown(number, "block", block)
    if text := "\n".join(filter(None, texts)):
        sheet.prompted(text, steer=after_call)


def _status(record: Record, result: Record) -> ToolStatus:
    match record:
        case {"toolUseResult": {"interrupted": True}} | {"toolDenialKind": "interrupted"}:
            return "interrupted"
        case {"toolCallEnded": "stopped_during_run"}:  # It is marked as rejected too.
            return "interrupted"
        case {"toolDenialKind": str()}:
            return "denied"
    return "error" if result.get("is_error") else "ok"


def _blocks(content: Any) -> list[Record]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    given = content if isinstance(content, list) else [content]
    return [each if isinstance(each, dict) else {} for each in given]


def _text(content: Any) -> str:
    blocks = _blocks(content or [])
    return "\n".join(str(each.get("text", f"[{each.get('type')}]")) for each in blocks)


def _unwrapped(text: str) -> str:
    """What the user wrote. A tag in the middle of it is the user's own."""
    at = 0
    while (tag := _WRAPPER.match(text, at)) and (end := text.find(f"</{tag[1]}>", at)) >= 0:
        at = end + len(tag[1]) + len("</>")
    text = _without_reminders(text[at:].lstrip() if at else text)
    return text if text.strip() else ""


def _without_reminders(text: str) -> str:
    if text.rstrip().endswith(_REMINDER_END) and (at := text.rfind(_REMINDER)) >= 0:
        while (before := text.rfind(_REMINDER, 0, at)) >= 0:
            if not text[before:at].rstrip().endswith(_REMINDER_END):
                break
            at = before
        return text[:at].removesuffix("\n")
    return text

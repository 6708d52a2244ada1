"""Finds the conversation in Claude Code's history, a tree of entries linked by `parentUuid`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from longhaul.client.histories.entry_writer import EntryWriter, LeftOut
from longhaul.client.histories.jsonl_reader import Record, Source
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
# What Claude Code says in the user's name.
_WRAPPER = re.compile(
    r"\s*<(system-reminder|(?:local-)?command-\w+|bash-(?:input|stdout|stderr)|ide_\w+"
    r"|task-notification|user-prompt-submit-hook|session-start-hook)>"
)
_TYPED = {"command-name", "command-message", "command-args", "bash-input"}
_OUTPUT = {"local-command-stdout", "local-command-stderr", "bash-stdout", "bash-stderr"}
# Earlier releases mark a refused call only by what they tell the model.
_DENIED = re.compile(
    r"(<tool_use_error>)?(The user doesn't want to (proceed with this tool use|take this action)"
    r"|Permission (to use |for this (tool use|action) ).*(was|has been) denied"
    r"|Claude requested permissions to |File is in a directory that is denied by"
    r"|This command requires approval|PreToolUse:\S+ hook (blocking )?error)",
    re.DOTALL,
)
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
    speaks: bool


@dataclass
class _Command:
    """A slash command or a `!` command. What follows it tells whether it was a request."""

    # As it was typed, and then what it stood for.
    texts: list[str]
    # Claude Code has answered it itself, as it does `/model`.
    has_output: bool = False


def owns(record: Record) -> bool:
    return "parentUuid" in record and isinstance(record.get("uuid"), str)


def copy(source: Source, writer: EntryWriter) -> None:
    nodes, last = _index(source, writer)
    chain = _chain(source, nodes, last)
    taken = sorted(_with_parallel_calls(nodes, chain), key=lambda each: each.number)
    rewound = sum(each.speaks for each in nodes.values()) - sum(each.speaks for each in taken)
    writer.leave_out(LeftOut.REWOUND, rewound)
    conversation = _Conversation(source, writer)
    for node in taken:
        conversation.take(node.number, source.at(node.offset))
    conversation.settle_command()


def _index(source: Source, writer: EntryWriter) -> tuple[dict[str, _Node], str | None]:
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
        if record.get("isSidechain"):
            writer.leave_out(LeftOut.SUB_AGENT, speaks)
            continue
        if not isinstance(entry_id, str) or entry_id in nodes:
            continue
        # A compaction starts a new root, which names what went before it.
        parent = record.get("parentUuid") or record.get("logicalParentUuid")
        nodes[entry_id] = _Node(
            number, offset, _id(parent), previous, _id(reply), tuple(results), speaks
        )
        # What a slash command stands for follows it, as an entry in which nobody speaks.
        goes_on = speaks or (record.get("isMeta") and parent == last)
        previous, last = entry_id, entry_id if goes_on else last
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


class _Conversation:
    def __init__(self, source: Source, writer: EntryWriter) -> None:
        self._source, self._writer = source, writer
        self._command: _Command | None = None

    def take(self, number: int, record: Record) -> None:
        writer, command = self._writer, self._command
        match record:
            case {"isMeta": True, "message": {"content": content}} if (
                command and not command.has_output and not _WRAPPER.match(_words(content))
            ):
                command.texts.append(self._text(content))
            case {"isMeta": True} | {"attachment": {"isMeta": True}}:
                writer.leave_out(LeftOut.CONTEXT)
            case {"isCompactSummary": True} if writer.has_words:  # What it sums up has been taken.
                writer.leave_out(LeftOut.SUMMARY)
            case {"isApiErrorMessage": True, "message": {"content": content}}:
                self.settle_command(answered=True)
                writer.failed(self._text(content))
            case {"type": "assistant", "message": {"model": "<synthetic>"}}:
                writer.leave_out(LeftOut.CONTEXT)
            case {"type": "assistant", "message": dict(message)}:
                self.settle_command(answered=True)
                for block in _blocks(message.get("content")):
                    if not self._from_the_model(block):
                        self._source.unknown(number, "block", block)
            case {"type": "user", "message": dict(message)}:
                self._from_the_user(number, record, _blocks(message.get("content")))
            case {"type": "system", "subtype": "local_command", "content": str(text)}:
                tags = _split(text)[0]  # No request, and it may come in the middle of a turn.
                writer.leave_out(LeftOut.COMMAND, "command-name" in tags)
                if command and tags.keys() & _OUTPUT:
                    command.has_output = True
            case {"type": "attachment", "attachment": {"type": "queued_command", "prompt": given}}:
                self._prompted(self._unwrapped(self._text(given), in_turn=True), steer=True)
            case {"type": "attachment"}:
                writer.leave_out(LeftOut.CONTEXT)

    def settle_command(self, answered: bool = False) -> None:
        """The last command becomes a prompt, unless it was only for Claude Code itself."""
        command, self._command = self._command, None
        if command and command.has_output and not answered:
            self._writer.leave_out(LeftOut.COMMAND)
        elif command:
            self._writer.prompted("\n\n".join(command.texts))

    def _prompted(self, text: str, steer: bool) -> None:
        if text:
            self.settle_command()
            self._writer.prompted(text, steer)

    def _from_the_model(self, block: Record) -> bool:
        match block:
            case {"type": "text", "text": str(text)}:
                self._writer.said(text)
            case {"type": "thinking", "thinking": str(text)} if text.strip():
                self._writer.reasoned(text)
            case {"type": "thinking", "thinking": str()} | {"type": "redacted_thinking"}:
                self._writer.leave_out(LeftOut.REASONING)
            case {"type": "tool_use", "id": str(call_id), "name": str(name), "input": given}:
                kind = "mcp" if name.startswith("mcp__") else _KINDS.get(name, "other")
                self._writer.called(call_id, name, kind, given)
            case _:
                return False
        return True

    def _from_the_user(self, number: int, record: Record, blocks: list[Record]) -> None:
        texts, after_call = [], False
        for block in blocks:
            match block:
                case {"type": "tool_result", "tool_use_id": str(call_id)}:
                    output = self._without_reminders(self._text(block.get("content")))
                    self._writer.returned(call_id, _status(record, block, output), output)
                    after_call = True
                case {"type": "text", "text": str(text)} if text.startswith(_INTERRUPTED):
                    self.settle_command()
                    self._writer.add(Ended(status="interrupted"))
                case {"type": "text", "text": str(text)}:
                    texts.append(self._unwrapped(text, in_turn=after_call))
                case {"type": "image" | "document"}:
                    texts.append(self._text([block]))
                case _:
                    self._source.unknown(number, "block", block)
        self._prompted("\n".join(filter(None, texts)), steer=after_call)

    def _unwrapped(self, text: str, in_turn: bool) -> str:
        """What the user wrote to the model. Outside a turn, a command is held back."""
        tags, text = _split(text)
        text = self._without_reminders(text)
        text = text if text.strip() else ""
        self._writer.leave_out(LeftOut.CONTEXT, len(tags.keys() - _TYPED - _OUTPUT))
        if typed := _typed(tags):
            text = f"{typed}\n{text}" if text else typed
        if in_turn:
            return text
        if typed or "task-notification" in tags:  # Either may start a turn of its own.
            self.settle_command()
            self._writer.add(Ended())
        if typed:
            self._command, text = _Command([text]), ""
        if tags.keys() & _OUTPUT:
            if self._command:
                self._command.has_output = True
            else:
                self._writer.leave_out(LeftOut.COMMAND)
        return text

    def _text(self, content: Any) -> str:
        return "\n".join(
            str(each["text"]) if "text" in each else self._placeholder(each)
            for each in _blocks(content or [])
        )

    def _placeholder(self, block: Record) -> str:
        if block.get("type") == "tool_reference":  # A tool whose schema was loaded.
            return str(block.get("tool_name"))
        return self._writer.placeholder(block.get("type"))

    def _without_reminders(self, text: str) -> str:
        if text.rstrip().endswith(_REMINDER_END) and (at := text.rfind(_REMINDER)) >= 0:
            while (before := text.rfind(_REMINDER, 0, at)) >= 0:
                if not text[before:at].rstrip().endswith(_REMINDER_END):
                    break
                at = before
            self._writer.leave_out(LeftOut.CONTEXT)
            return text[:at].removesuffix("\n")
        return text


def _status(record: Record, result: Record, output: str) -> ToolStatus:
    match record:
        case {"toolUseResult": {"interrupted": True}} | {"toolDenialKind": "interrupted"}:
            return "interrupted"
        case {"toolCallEnded": "stopped_during_run"}:  # It is marked as rejected too.
            return "interrupted"
        case {"toolDenialKind": str()} | {"permissionDecision": {"decision": "reject"}}:
            return "denied"
    if not result.get("is_error"):
        return "ok"
    if output.startswith(_INTERRUPTED):
        return "interrupted"
    return "denied" if _DENIED.match(output) else "error"


def _blocks(content: Any) -> list[Record]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    given = content if isinstance(content, list) else [content]
    return [each if isinstance(each, dict) else {} for each in given]


def _words(content: Any) -> str:
    return "".join(str(each.get("text", "")) for each in _blocks(content))


def _split(text: str) -> tuple[dict[str, str], str]:
    """The tags that a text starts with, and the rest. A tag in the middle is the user's own."""
    tags, at = {}, 0
    while (tag := _WRAPPER.match(text, at)) and (end := text.find(f"</{tag[1]}>", at)) >= 0:
        tags[tag[1]] = text[tag.end() : end].strip()
        at = end + len(tag[1]) + len("</>")
    return tags, text[at:].lstrip() if at else text


def _typed(tags: dict[str, str]) -> str:
    if "bash-input" in tags:
        return f"!{tags['bash-input']}"
    if name := tags.get("command-name") or tags.get("command-message"):
        return f"/{name.removeprefix('/')} {tags.get('command-args', '')}".rstrip()
    return ""

"""Finds the conversation in Codex's history, a rollout.

Its `response_item` records are what the model saw. The `event_msg` records repeat them for a
screen, and only those tell where a turn ends or was rolled back.
"""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from longhaul.client.histories.sheet import Sheet
from longhaul.client.histories.source import Line, Record, Source, loads
from longhaul_contracts.events import ToolKind, ToolStatus
from longhaul_contracts.histories import Ended

_BOOKKEEPING = (
    "session_meta",
    "turn_context",
    "world_state",
    "token_usage_record",
    "retained_context",
)
_SILENT_ITEMS = ("compaction", "compaction_summary", "context_compaction", "ghost_snapshot")
_REJECTED = re.compile(r"rejected by user\W*$")
_FOR_THE_SCREEN = re.compile(
    r"(agent_|collab_|item_|thread_)\w+|\w+_(begin|end|review_mode)|context_compacted|token_count"
    r"|undo_completed|user_message"
)
_KINDS: dict[str, ToolKind] = {
    **dict.fromkeys(("exec_command", "shell", "shell_command", "write_stdin"), "shell"),
    "apply_patch": "edit",
    "view_image": "read",
}
_STATUSES: dict[str, ToolStatus] = {"failed": "error", "declined": "denied"}
_EXIT_CODE = re.compile(r"^(?:Process exited with code|Exit code:) (-?[0-9]+)$", re.MULTILINE)
# What Codex says in the user's name, in a release that does not label it.
_PREAMBLE = re.compile(
    r"\s*(# AGENTS\.md instructions|</?(environment_context|user_instructions|turn_aborted|skill"
    r"|user_shell_command|user_action|subagent_notification|image)[ >])"
)
_ID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_THREAD = re.compile(rf"-({_ID})(?:_{_ID})?\.jsonl$")
_FILES_IN_A_CHAIN = 256


def owns(record: Record) -> bool:
    kinds = ("session_meta", "response_item", "event_msg")
    return record.get("type") in kinds and isinstance(record.get("payload"), dict)


def copy(source: Source, sheet: Sheet) -> None:
    rollout = _Rollout(sheet)
    with contextlib.ExitStack() as stack:
        for each, end in reversed(list(_files(source, stack))):
            for line in each.lines():
                if isinstance(ordinal := line.record.get("ordinal"), int) and 0 <= end <= ordinal:
                    break
                if not rollout.take(line.record):
                    inner = line.record["payload"] if owns(line.record) else line.record
                    each.unknown(line.number, "record", inner)


def _files(source: Source, stack: contextlib.ExitStack) -> Iterator[tuple[Source, int]]:
    """A revert or a fork goes on in a new file, which names the part of an earlier one that counts.

    Gives each file, newest first, with the ordinal that it counts up to, or -1.
    """
    if thread := _THREAD.search(source.path.name):
        later = _beside(source.path, f"{thread[1]}_*")
        # The ids of a thread's files rise with time.
        if latest := max(later, key=lambda each: each.name.rpartition("_")[2], default=None):
            source = stack.enter_context(Source(latest, source.skips))
    end, seen = -1, {source.path.resolve()}
    while True:
        yield source, end
        first = next(source.lines(quietly=True), Line(1, 0, {}))
        match first.record.get("payload"):
            case {"history_base": {"thread_id": str(base), "end_ordinal_exclusive": int(end)}}:
                found = _beside(source.path, base) if re.fullmatch(_ID, base) else []
                path = min(found, default=None)
            case _:
                return
        if not path or path in seen or len(seen) >= _FILES_IN_A_CHAIN:
            source.skip(first.number, f"goes on from the rollout {base!a:.60}, which is not there")
            return
        seen.add(path)
        source = stack.enter_context(Source(path, source.skips))


def _beside(path: Path, ending: str) -> list[Path]:
    """The rollouts whose names end so, in the same folder or in that of another day."""
    path, name = path.resolve(), f"rollout-*{ending}.jsonl"
    found = list(path.parent.glob(name))
    for folder in path.parents[:4]:
        if folder.name in ("sessions", "archived_sessions"):
            found += folder.parent.glob(f"sessions/*/*/*/{name}")
            found += folder.parent.glob(f"archived_sessions/{name}")
    return found


class _Rollout:
    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self._seen: set[tuple[str, str]] = set()
        self._statuses: dict[str, ToolStatus] = {}
        # An early release marks no turns, and there every prompt starts one.
        self._in_turn = self._has_prompt = False

    def take(self, record: Record) -> bool:
        """Whether the record is of a known kind."""
        match record:
            case {"metadata": {"compaction_output": True}}:
                return True
            case {"type": "response_item", "payload": {"type": str(kind)} as item}:
                if isinstance(item_id := item.get("id"), str) and item_id:
                    if (kind, item_id) in self._seen:
                        return True
                    self._seen.add((kind, item_id))
                return self._message(item) or self._call(item) or kind in _SILENT_ITEMS
            case {"type": "event_msg", "payload": dict(event)}:
                return self._event(event)
            case {"type": "compacted", "payload": dict(compaction)}:
                # A summary is all there is of what went before the file's first line.
                if not self._sheet.has_words and (
                    text := str(compaction.get("message", "")).strip()
                ):
                    self._sheet.prompted(text)
                return True
        return record.get("type") in _BOOKKEEPING

    def _event(self, event: Record) -> bool:
        sheet = self._sheet
        match event:
            case {"type": "item_completed", "item": {"id": str(call_id), "status": str(status)}}:
                if status in _STATUSES:
                    self._statuses[call_id] = _STATUSES[status]
                return True
            case {"type": "task_started" | "turn_started"}:
                sheet.add(Ended())
                self._in_turn, self._has_prompt = True, False
                return True
            case {"type": "task_complete" | "turn_complete", "error": {"message": str(why)}}:
                sheet.failed(why)
            case {"type": "error", "message": str(why)}:
                sheet.failed(why)
            case {"type": "task_complete" | "turn_complete"}:
                sheet.add(Ended(status="completed"))
            case {"type": "turn_aborted"}:
                sheet.add(Ended(status="interrupted"))
            case {"type": "thread_rolled_back", "num_turns": int(turns)}:
                sheet.take_back(turns)
            case _:
                return bool(_FOR_THE_SCREEN.fullmatch(str(event.get("type"))))
        self._in_turn = False
        return True

    def _message(self, item: Record) -> bool:
        match item:
            case {"type": "message", "role": "assistant", "content": list(content)}:
                self._sheet.said(_text(content))
            case {"type": "message", "role": "user", "content": list(content)}:
                if (text := _text(_by_the_user(item, content))).strip():
                    self._sheet.prompted(text, steer=self._in_turn and self._has_prompt)
                    self._has_prompt = True
            case {"type": "reasoning"}:
                self._sheet.reasoned(_text(item.get("summary")))
            case _:
                return item.get("role") in ("developer", "system")
        return True

    def _call(self, item: Record) -> bool:
        sheet = self._sheet
        match item:
            case {"type": "function_call" | "custom_tool_call", "call_id": str(call_id)}:
                name = "__".join(str(item[key]) for key in ("namespace", "name") if item.get(key))
                kind = "mcp" if name.startswith("mcp__") else _KINDS.get(name, "other")
                sheet.called(
                    call_id, name, kind, _json(item.get("arguments")) or item.get("input", {})
                )
            case {"type": "local_shell_call", "call_id": str(call_id)}:
                sheet.called(call_id, "shell", "shell", item.get("action"))
            case {"type": "tool_search_call", "call_id": str(call_id)}:
                sheet.called(call_id, "tool_search", "other", item.get("arguments"))
            case {"type": "tool_search_output", "call_id": str(call_id)}:
                sheet.returned(call_id, "ok", "")
            case {"type": "web_search_call"}:  # The model's server made it, and kept the result.
                sheet.called("web_search", "web_search", "fetch", item.get("action", {}))
                sheet.returned(
                    "web_search", "error" if item.get("status") == "failed" else "ok", ""
                )
            case {"type": "function_call_output" | "custom_tool_call_output", "call_id": str(call)}:
                output = _text(item.get("output"))
                sheet.returned(call, self._statuses.pop(call, _status(output)), output)
            case _:
                return False
        return True


def _by_the_user(item: Record, content: list[Any]) -> list[Any]:
    kinds: list[Any] = ["unknown"] * len(content)
    match item.get("internal_chat_message_metadata_passthrough"):
        case {"content_item_kinds": list(labels)} if len(labels) == len(content):
            kinds = labels
    return [
        part
        for part, kind in zip(content, map(str, kinds), strict=True)
        if kind.startswith("user.") or (kind == "unknown" and not _PREAMBLE.match(_text([part])))
    ]


def _status(output: str) -> ToolStatus:
    head = output[:500].partition("\nOutput:")[0]
    match _json(output) if output.startswith('{"output"') else None:
        case {"metadata": {"exit_code": int(code)}}:
            return "error" if code else "ok"
    if exited := _EXIT_CODE.search(head):
        return "error" if int(exited[1]) else "ok"
    if head.startswith(("aborted", "Wall time")) and "aborted" in head:
        return "interrupted"
    return "denied" if _REJECTED.search(head) else "ok"


def _json(text: Any) -> Any:
    try:
        return loads(text) if isinstance(text, str) else text
    except (RecursionError, ValueError):
        return text


def _text(content: Any) -> str:
    if not isinstance(content, list):
        return str(content or "")
    parts = (each if isinstance(each, dict) else {} for each in content)
    return "\n".join(
        str(each.get("text", f"[{str(each.get('type')).removeprefix('input_')}]")) for each in parts
    )

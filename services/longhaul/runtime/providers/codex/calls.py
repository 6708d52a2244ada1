"""Reads Codex's items as tool calls, and its questions as ours."""

import contextlib
import json
import re
import shlex
from pathlib import Path

from longhaul.extensions.agents import Answered
from longhaul.runtime.providers.jsonrpc import Json
from longhaul.runtime.providers.tool_kinds import tool_use
from longhaul_contracts.events import ToolStatus, ToolUse

# The model can name any program as its shell. Only the system's is left out of what is logged.
_SHELL = re.compile(r"(/usr)?/bin/(ba|z|da)?sh")


def use(item: Json, cwd: Path) -> ToolUse | None:
    """Paths are relative to `cwd`, so that an approval still fits after the session has moved."""
    match item["type"]:
        case "commandExecution":
            given = {"command": command(item)}
            if (folder := _relative(item["cwd"], cwd)) != ".":
                given["workdir"] = folder
            return ToolUse(name="exec_command", kind="shell", input=given)
        case "fileChange":
            changes = [_change(each, cwd) for each in item["changes"]]
            return ToolUse(name="apply_patch", kind="edit", input={"changes": changes})
        case "mcpToolCall":
            return tool_use(f"mcp__{item['server']}__{item['tool']}", arguments(item["arguments"]))
        case "imageView":
            given = {"path": _relative(item["path"], cwd)}
            return ToolUse(name="view_image", kind="read", input=given)
    return None


def command(item: Json) -> str:
    with contextlib.suppress(ValueError):
        match shlex.split(item["command"]):
            case [shell, "-c", script] if _SHELL.fullmatch(shell):
                return script
    return str(item["command"])


def arguments(given: object) -> Json:
    return given if isinstance(given, dict) else {} if given is None else {"arguments": given}


def outcome(item: Json) -> tuple[ToolStatus, str]:
    status: ToolStatus = "ok" if item.get("status", "completed") == "completed" else "error"
    match item:
        case {"type": "commandExecution"}:
            output = item.get("aggregatedOutput") or ""
            code = item.get("exitCode")
            return status, f"Exit code {code}\n{output}" if code else output
        case {"type": "fileChange", "changes": changes}:
            lines = [f"{each['kind']['type']} {each['path']}" for each in changes]
            return status, "\n".join(lines) if status == "ok" else "The patch was not applied."
        case {"error": {"message": message}}:
            return "error", message
        case {"result": {"content": [], "structuredContent": value}} if value is not None:
            return status, json.dumps(value, ensure_ascii=False)
        case {"result": {"content": blocks}}:
            return status, "\n".join(each.get("text", f"[{each.get('type')}]") for each in blocks)
    return status, ""


def answers(asked: list[Json], reply: Answered) -> Json:
    given = [list(reply.answers.get(f"q{number}", [])) for number in range(1, len(asked) + 1)]
    if reply.note:
        given[-1].append(f"user_note: {reply.note}")
    return {each["id"]: {"answers": texts} for each, texts in zip(asked, given, strict=True)}


def _change(change: Json, cwd: Path) -> Json:
    kind = change["kind"]
    moved = {"moveTo": _relative(kind["move_path"], cwd)} if kind.get("move_path") else {}
    # Codex ends the diff of a move with the new path in full.
    diff = change["diff"].removesuffix(f"\n\nMoved to: {kind.get('move_path')}")
    return {"path": _relative(change["path"], cwd), "kind": kind["type"], **moved, "diff": diff}


def _relative(path: str, cwd: Path) -> str:
    return str(Path(path).relative_to(cwd)) if Path(path).is_relative_to(cwd) else path

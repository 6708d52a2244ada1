"""Remembers which of Claude Code's conversations a session's home holds."""

import json
import uuid
from dataclasses import dataclass
from pathlib import Path

from longhaul.runtime.agent import AgentError
from longhaul_contracts.errors import Code

RECORD = "claude-conversation.json"
KEPT = (RECORD, ".claude/projects")
_VERSION = 1


@dataclass(frozen=True)
class Conversation:
    id: str
    resumed: bool


def config_folder(home: Path) -> Path:
    return home / ".claude"


def open_in(home: Path) -> Conversation:
    """The recorded conversation, or a new one if no prompt of it reached the disk. It blocks."""
    record = home / RECORD
    if record.exists():
        recorded = _read(record)
        if any(map(_has_prompt, config_folder(home).glob(f"projects/*/{recorded}.jsonl"))):
            return Conversation(recorded, resumed=True)
    # Claude Code neither resumes a history with no prompt nor starts again under its id.
    conversation = Conversation(str(uuid.uuid4()), resumed=False)
    home.mkdir(parents=True, exist_ok=True)
    draft = record.with_suffix(".tmp")
    draft.write_text(json.dumps({"version": _VERSION, "conversationId": conversation.id}))
    draft.replace(record)
    return conversation


def _read(record: Path) -> str:
    try:
        value = json.loads(record.read_bytes())
        if value["version"] == _VERSION:
            return str(uuid.UUID(str(value["conversationId"])))
    except (KeyError, TypeError, ValueError):
        pass
    message = (
        f"{record} is damaged, or from a later release of longhaul. "
        "Upgrade this worker, or delete the file to start a new conversation."
    )
    raise AgentError(Code.AGENT_FAILED, message)


def _has_prompt(history: Path) -> bool:
    with history.open("rb") as lines:
        return any(b'"type":"user"' in line and line.endswith(b"\n") for line in lines)

"""Remembers which of Claude Code's conversations a session's home holds, and its last prompt."""

import json
import uuid
from dataclasses import dataclass
from pathlib import Path

from longhaul.extensions.agents import AgentError
from longhaul.runtime.providers.claude import history, state
from longhaul.runtime.system import nofollow
from longhaul_contracts.errors import Code

RECORD = "claude-conversation.json"
# Claude Code would name this folder after the working folder, which changes with every move.
PROJECT = "session"
_PROJECT_FOLDER = f".claude/projects/{PROJECT}"
RESULTS = f"{_PROJECT_FOLDER}/results"
KEPT = (RECORD, state.FILE, _PROJECT_FOLDER, ".claude/plans", ".claude/tasks")
_VERSION = 1
_RECORD_BYTES = 4096


@dataclass(frozen=True)
class Conversation:
    home: Path
    id: str
    # The turn whose prompt was sent last, and what the history held, when this was opened.
    turn_id: str | None
    found: history.Found
    tail: history.Tail

    @property
    def resumed(self) -> bool:
        return self.found.has_messages

    def record(self, turn_id: str | None = None, prompt_id: str | None = None) -> None:
        """It blocks."""
        value = {"conversationId": self.id, "turnId": turn_id, "promptId": prompt_id}
        self.home.mkdir(parents=True, exist_ok=True)
        data = json.dumps({"version": _VERSION, **value}).encode()
        nofollow.replace(self.home, self.home / RECORD, data)


def config_folder(home: Path) -> Path:
    return home / ".claude"


def open_in(home: Path) -> Conversation:
    """The recorded conversation, or a new one if no prompt of it reached the disk. It blocks."""
    if (record := nofollow.read(home, home / RECORD, _RECORD_BYTES)) is not None:
        recorded, turn_id, prompt_id = _parsed(record)
        path = _history(home, recorded)
        if (found := history.recover(home, path, prompt_id)).has_messages:
            return Conversation(home, recorded, turn_id, found, history.Tail(home, path))
    # Claude Code neither resumes a history with no prompt nor starts again under its id.
    new = str(uuid.uuid4())
    conversation = Conversation(
        home, new, None, history.Found(), history.Tail(home, _history(home, new))
    )
    conversation.record()
    return conversation


def _history(home: Path, conversation_id: str) -> Path:
    return home / _PROJECT_FOLDER / f"{conversation_id}.jsonl"


def _parsed(record: bytes) -> tuple[str, str | None, str | None]:
    try:
        value = json.loads(record)
        if value["version"] == _VERSION:
            recorded = str(uuid.UUID(str(value["conversationId"])))
            return recorded, value.get("turnId"), value.get("promptId")
    except (KeyError, TypeError, ValueError):
        pass
    message = (
        f"~/{RECORD} is damaged, or from a later release of longhaul. "
        "Upgrade this worker, or delete the file to start a new conversation."
    )
    raise AgentError(Code.AGENT_FAILED, message)

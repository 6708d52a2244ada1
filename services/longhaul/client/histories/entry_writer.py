"""Writes a history's entries to a file, within the log's limits."""

import hashlib
import json
from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

from longhaul.transport import files
from longhaul_contracts import histories, limits, parsing
from longhaul_contracts.commands import Attachment
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.events import ToolKind, ToolStatus
from longhaul_contracts.model import Stored

# At six bytes a character, the worst that JSON can do, this still fits one entry.
TEXT_CHARS = 2_000_000


class LeftOut(StrEnum):
    """What a history holds and a session does not, in the words that the user is told."""

    REWOUND = "entries that were rewound or rolled back"
    SUB_AGENT = "entries of sub-agents"
    COMMAND = "commands that the model did not answer, and their output"
    CONTEXT = "instructions and notices that the agent's program added"
    SUMMARY = "summaries made by compaction"
    MEDIA = "images and documents"
    REASONING = "encrypted reasoning"
    LONG_TEXT = "ends of very long texts"
    RESULT = "results that have no call"


class EntryWriter:
    """Everything that it leaves in `folder` is a payload for the session."""

    def __init__(self, folder: Path) -> None:
        self.prompts = 0
        self.left_out: Counter[LeftOut] = Counter()
        self._open_calls: set[str] = set()
        self._folder = folder
        self._file = (folder / "entries").open("w+b")
        self._entries = self._words = 0
        self._in_turn = False
        # The offset and the counts as they were at each prompt that started a turn.
        self._turns: list[tuple[int, int, int, int]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    @property
    def has_words(self) -> bool:
        return self._words > 0

    def leave_out(self, what: LeftOut, count: int = 1) -> None:
        self.left_out[what] += count

    def placeholder(self, kind: object) -> str:
        """Stands in a text for a part that is none, as `[image]` does."""
        self.leave_out(LeftOut.MEDIA)
        return f"[{kind}]"

    def prompted(self, text: str, steer: bool = False) -> None:
        if not steer:
            self._open_calls.clear()
            self._turns.append((self._file.tell(), self._entries, self._words, self.prompts))
        entry = histories.Prompted(text=self._cut(text), steer=steer or None)
        if len(entry.encode()) > histories.PROMPT_BYTES:
            attached = {"text": files.LONG_PROMPT, "attachments": [self._attached(entry.text)]}
            entry = entry.model_copy(update=attached)
        self.prompts += 1
        self.add(entry)

    def said(self, text: str) -> None:
        if text.strip():
            self.add(histories.Said(text=self._cut(text)))

    def reasoned(self, text: str) -> None:
        if text.strip():
            self.add(histories.Reasoned(text=self._cut(text)))

    def called(self, call_id: str, name: str, kind: ToolKind, given: Any) -> None:
        call = {"type": "call", "id": _name(call_id), "name": _name(name), "kind": kind}
        given = given if isinstance(given, dict) else {"input": given}
        try:
            # Nested as deep as an event's frame will have it.
            parsing.validate(histories.Called, {**call, "input": {"body": {"payload": given}}})
            is_fit = len(json.dumps(given, ensure_ascii=False)) <= TEXT_CHARS
        except Refusal:
            is_fit = False
        if not is_fit:
            given = {"json": self._cut(json.dumps(given, ensure_ascii=False))}
        self._open_calls.add(_name(call_id))
        self.add(histories.Called.model_validate({**call, "input": given}))

    def returned(self, call_id: str, status: ToolStatus, output: str) -> None:
        if _name(call_id) not in self._open_calls:
            self.leave_out(LeftOut.RESULT)
            return
        self._open_calls.remove(_name(call_id))
        self.add(histories.Returned(id=_name(call_id), status=status, output=self._cut(output)))

    def failed(self, why: str) -> None:
        self.add(histories.Ended(status="failed", error=self._cut(why)))

    def add(self, entry: histories.Entry) -> None:
        was_in_turn, self._in_turn = self._in_turn, not isinstance(entry, histories.Ended)
        if not self._in_turn:
            self._open_calls.clear()
        if not (was_in_turn or self._in_turn):
            return
        self._file.write(entry.encode() + b"\n")
        self._entries += 1
        self._words += not isinstance(entry, histories.Ended | histories.Returned)
        if self._entries > histories.ENTRIES or self._file.tell() > histories.HISTORY_BYTES:
            detail = (
                f"The conversation is over the limit of {histories.ENTRIES:,} entries or "
                f"{histories.HISTORY_BYTES // limits.MIB} MiB. Adopt the file's later lines alone."
            )
            raise Refusal(Code.FRAME_TOO_LARGE, detail)

    def rewind(self, turns: int) -> None:
        if turns > 0 and self._turns:
            words = self._words
            offset, self._entries, self._words, self.prompts = self._turns[-turns:][0]
            self.leave_out(LeftOut.REWOUND, words - self._words)
            self._open_calls.clear()
            del self._turns[-turns:]
            self._file.truncate(self._file.seek(offset))

    def finish(self) -> Stored:
        return Stored.of(self._file)

    def _attached(self, text: str) -> Attachment:
        data = text.encode()
        sha256 = hashlib.sha256(data).hexdigest()
        (self._folder / sha256).write_bytes(data)
        return Attachment(
            attachment_id=f"{files.UPLOADED}0:{sha256[:16]}",
            ordinal=0,
            filename=files.LONG_PROMPT_NAME,
            media_type=files.media_type_of(files.LONG_PROMPT_NAME),
            byte_size=len(data),
            sha256=sha256,
        )

    def _cut(self, text: str) -> str:
        if len(text) <= TEXT_CHARS:
            return text
        self.leave_out(LeftOut.LONG_TEXT)
        return f"{text[:TEXT_CHARS]}\n[{len(text) - TEXT_CHARS:,} more characters not kept]"


def _name(text: str) -> str:
    return text[: limits.ID_CHARS] or "?"

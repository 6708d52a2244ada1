"""Shows a turn in the terminal as it happens: text, tool calls, diffs and cost."""

import difflib
import json
from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from longhaul.cli.terminal import one_line, plain
from longhaul_contracts import events
from longhaul_contracts.events import Payload, ToolUse

_OUTPUT_LINES = 8
_DIFF_LINES = 60
_LINE_CHARS = 200
# Matching lines takes quadratic time, so a longer edit is shown as all out and all in.
_MATCHED_LINES = 2000
_SUBJECT_FIELDS = ("command", "file_path", "notebook_path", "pattern", "url", "query")
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class Transcript:
    def __init__(self, console: Console) -> None:
        self.console = console
        # The message that is being streamed, and how much of it has been shown.
        self._streaming: str | None = None
        self._shown = 0
        self._finished: set[str] = set()

    def show(self, payload: Payload) -> None:
        match payload:
            case events.MessageDelta() if payload.message_id not in self._finished:
                if self._streaming is None and payload.offset == 0:
                    self._streaming = payload.message_id
                if (payload.message_id, payload.offset) == (self._streaming, self._shown):
                    self._stream(payload.text)
            case events.MessageCompleted():
                if self._streaming != payload.message_id:
                    self._end_line()
                self._stream(payload.text[self._shown :])
                self._finished.add(payload.message_id)
                self._end_line()
            case events.ReasoningCompleted():
                self.note(one_line(payload.text, _LINE_CHARS), "dim italic")
            case events.ToolStarted() if not payload.request_id:
                self.call(ToolUse(name=payload.name, kind=payload.kind, input=payload.input))
            case events.ToolCompleted():
                self._output(payload)
            case events.InputResolved():
                who = f" by {payload.user.name}" if payload.user else ""
                self.note(f"  {payload.outcome}{who}", "yellow")
            case events.RuntimeDetached(reason="lost"):
                self.note(f"{payload.worker} was lost.", "yellow")
            case events.PromptDropped():
                self.note(f"The prompt was dropped: {payload.reason}.", "yellow")
            case events.TurnCompleted():
                self._ending(payload)

    def note(self, text: str, style: str = "") -> None:
        self._end_line()
        self.console.print(Text(plain(text), style), soft_wrap=True)

    def call(self, tool: ToolUse, *, in_full: bool = False) -> None:
        """Someone who is asked to allow a call is shown all of it."""
        self._end_line()
        rest = dict(tool.input)
        field = next((name for name in _SUBJECT_FIELDS if isinstance(rest.get(name), str)), None)
        subject = rest.pop(field) if field else ""
        diff = list(_diff(rest)) if tool.kind == "edit" else []
        if rest and (in_full or not subject):
            subject = f"{subject} {json.dumps(rest, ensure_ascii=False)}".strip()
        subject = plain(subject) if in_full else one_line(subject, _LINE_CHARS)
        self.console.print(Text.assemble("● ", (plain(tool.name), "bold"), " ", subject))
        for line in diff if in_full else _first(diff, _DIFF_LINES):
            self._indented(line, _DIFF_STYLES.get(line[:1], "dim"))

    def _output(self, call: events.ToolCompleted) -> None:
        self._end_line()
        for line in _first(call.output.strip("\n").splitlines(), _OUTPUT_LINES):
            self._indented(line, "dim")
        if call.status != "ok":
            self._indented(call.status, "red")

    def _ending(self, turn: events.TurnCompleted) -> None:
        if turn.error:
            self.note(f"{turn.error.message} ({turn.error.code})", "red")
        usage = turn.usage
        figures = (
            f"{usage.steps} step{'' if usage.steps == 1 else 's'}",
            f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out",
            "cost unknown" if usage.usd is None else f"${usage.usd:.4f}",
            f"{usage.seconds:.1f} s",
        )
        style = "green" if turn.status == "completed" else "red"
        self.note(f"Turn {turn.status} · {' · '.join(figures)}", style)

    def _indented(self, line: str, style: str) -> None:
        self.console.print(
            Padding(Text(plain(line).expandtabs(4), style), (0, 0, 0, 2), expand=False)
        )

    def _stream(self, text: str) -> None:
        self.console.file.write(plain(text))
        self.console.file.flush()
        self._shown += len(text)

    def _end_line(self) -> None:
        if self._shown:
            self.console.file.write("\n")
        self._streaming, self._shown = None, 0


def _first(lines: list[str], most: int) -> list[str]:
    more = [f"… {len(lines) - most:,} more lines"] if len(lines) > most + 1 else lines[most:]
    return [each[:_LINE_CHARS] for each in lines[:most] + more]


def _diff(edit: dict[str, Any]) -> Iterator[str]:
    """Takes the text out of an edit's input, and gives it as a diff."""
    before, after = (
        "".join(edit.pop(name) for name in names if isinstance(edit.get(name), str)).split("\n")
        for names in (("old_string",), ("new_string", "content"))
    )
    if before == [""] or len(before) + len(after) > _MATCHED_LINES:
        yield from (f"-{line}" for line in before if before != [""])
        yield from (f"+{line}" for line in after if after != [""])
    else:
        yield from list(difflib.unified_diff(before, after, lineterm=""))[3:]

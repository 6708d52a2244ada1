"""What the log knows and a restored agent does not, put into words for the model."""

import json
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from longhaul.core.session import calls
from longhaul.core.session.notes import quoted
from longhaul_contracts import commands, events
from longhaul_contracts.envelope import Event
from longhaul_contracts.events import Payload

_LINES = 100
_VALUE_CHARS = 2000

_RESUMED = (
    "Your process ended during this turn, and this conversation was restored in a new one. "
    "Carry on with the turn from where it stood. Background processes are gone."
)
_LATER = (
    "The session's log has the following work, done after the conversation and files were last "
    "saved. Its changes to the workspace may be missing; its effects elsewhere stand."
)
_UNKNOWN = (
    "These calls were running when a process ended, so they may or may not have taken effect. "
    "Check before you make any of them again."
)
_PENDING = (
    "These waited on a person, and have not run. To run one that was allowed, make the call again "
    "with exactly this input: the approval holds once."
)


@dataclass
class Asked:
    request: events.InputRequested
    outcome: events.Outcome | None = None
    answer: commands.RespondUserInput | None = None


@dataclass
class Account:
    """Fed the events since the checkpoint or the turn's start, whichever is the earlier."""

    turn_id: str
    checkpoint_seq: int
    # Of this turn.
    steps: list[str] = field(default_factory=list)
    last_text: str = ""
    pending: dict[str, Asked] = field(default_factory=dict)
    _unknown: deque[dict[str, Any]] = field(default_factory=lambda: deque(maxlen=_LINES))
    # Of any turn.
    _later: deque[dict[str, Any]] = field(default_factory=lambda: deque(maxlen=_LINES))
    _later_count: int = 0
    _calls: dict[str, dict[str, Any]] = field(default_factory=dict)
    _prompts: dict[str, str] = field(default_factory=dict)

    def add(self, event: Event[Payload]) -> None:
        payload = event.payload
        ours = getattr(payload, "turn_id", None) == self.turn_id
        line: dict[str, Any] | None = None
        match payload:
            case events.SessionBound():  # An adopted history has an account of its own.
                self.checkpoint_seq = max(self.checkpoint_seq, payload.adopted_until or 0)
            case events.CommandReceived(body=commands.SendPrompt(prompt=text)):
                self._prompts[payload.command_id] = _short(text)
            case events.CommandReceived(body=commands.RespondUserInput() as answer):
                if asked := self.pending.get(answer.request_id):
                    asked.answer = answer
            case events.TurnStarted() | events.TurnSteered():
                if (prompt := self._prompts.pop(payload.command_id or "", None)) and not ours:
                    line = {"prompt": prompt}
            case events.MessageCompleted():
                line = {"said": _short(payload.text)}
                if ours:
                    self._step(payload.message_id)
                    self.last_text = payload.text
            case events.ReasoningCompleted() if ours:
                self._step(payload.message_id)
            case events.UsageReported(message_id=str(step)) if ours:
                self.steps.append(step)
            case events.RpcRequested() if ours and (step := payload.request_id.partition("_")[2]):
                self._step(step)
            case events.ToolStarted():
                call = {"called": payload.name, "input": _short(payload.input)}
                self._calls[payload.tool_call_id] = call
                if ours:
                    self._step(payload.tool_call_id)
                    self.pending.pop(payload.request_id or "", None)
            case events.ToolCompleted():
                call = self._calls.pop(payload.tool_call_id, {})
                if payload.status == "unknown" and (ours or event.seq > self.checkpoint_seq):
                    self._unknown.append(call)
                else:
                    line = {**call, "status": payload.status, "output": _short(payload.output)}
            case events.InputRequested() if ours:
                self.pending[payload.request_id] = Asked(payload)
            case events.InputResolved() if asked := self.pending.get(payload.request_id):
                asked.outcome = payload.outcome
                if asked.request.kind == "question":
                    line = _outcome(asked)
        if line and event.seq > self.checkpoint_seq:
            self._later.append(line)
            self._later_count += 1

    def _step(self, step_id: str) -> None:
        """An agent that goes on has taken up the answers that it was given."""
        self.steps.append(step_id)
        self.pending = {
            request_id: asked
            for request_id, asked in self.pending.items()
            if asked.request.kind == "permission" or not asked.outcome
        }

    def note(self, *, resumed: bool, moved_to: str | None) -> str | None:
        left_out = self._later_count - len(self._later)
        parts = [
            _RESUMED if resumed else None,
            moved_to and f"The working folder is now {json.dumps(moved_to)}. Use no earlier path.",
            _listed(
                _LATER + (f" The first {left_out:,} are left out." * bool(left_out)), self._later
            ),
            _listed(_UNKNOWN, self._unknown),
        ]
        return "\n\n".join(filter(None, parts)) or None

    def pending_note(self, but: str) -> str | None:
        waited = (each for each in self.pending.values() if each.request.tool_call_id != but)
        return _listed(_PENDING, list(map(_outcome, waited)))


def _listed(heading: str, lines: deque[dict[str, Any]] | list[dict[str, Any]]) -> str | None:
    return "\n".join([heading, *map(quoted, lines)]) if lines else None


def _outcome(asked: Asked) -> dict[str, Any]:
    request, answer = asked.request, asked.answer
    if request.tool:
        line: dict[str, Any] = {"tool": request.tool.name, "input": request.tool.input}
        if request.tool_hash == calls.tool_hash(request.tool, masked=True):
            line["masked"] = "Put the real secret in place of each ***, or it does not run."
    else:
        line = {"asked": {each.id: _short(each.text) for each in request.questions}}
        line |= {"answers": answer.answers} if answer else {}
    return (
        line
        | {"outcome": asked.outcome}
        | ({"note": answer.note} if answer and answer.note else {})
    )


def _short(value: Any) -> Any:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return value if len(text) <= _VALUE_CHARS else text[:_VALUE_CHARS] + "…"

"""Turns the entries of an adopted history into finished turns, in whatever order they come.

The ids are our own, so every prompt, call and turn has one beginning and one outcome. The same
entries always give the same events, which lets a binder go on where another stopped.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count

from longhaul_contracts import events, histories, limits
from longhaul_contracts.commands import SendPrompt
from longhaul_contracts.errors import Code
from longhaul_contracts.events import DurableEvent
from longhaul_contracts.model import Failure

_NO_RESULT = "The adopted history has no result for this call. It may or may not have had effect."


@dataclass(frozen=True)
class Adopted:
    """An event of the history. It is past, so it is only logged, and nothing follows from it."""

    event: DurableEvent


@dataclass
class _Turn:
    id: str
    command_ids: list[str]
    # The history's id of each call that has no result yet, and ours.
    calls: dict[str, str] = field(default_factory=dict)
    steps: int = 0
    text: str = ""
    has_replied: bool = False


def as_events(entries: Iterable[histories.Entry]) -> Iterator[DurableEvent]:
    turn, turn_ids = None, (f"t{number}" for number in count(1))
    for number, entry in enumerate(entries, 1):
        own_id = f"adopted-{number}"
        match entry:
            case histories.Prompted(steer=True) if turn and _takes_steers(turn):
                yield _received(own_id, entry, steer=True)
                yield events.TurnSteered(turn_id=turn.id, command_id=own_id)
                turn.command_ids.append(own_id)
            case histories.Prompted():
                yield from _ended(turn, histories.Ended())
                turn = _Turn(next(turn_ids), [own_id])
                yield _received(own_id, entry, steer=False)
                yield events.TurnStarted(turn_id=turn.id, command_id=own_id)
            case histories.Ended():
                yield from _ended(turn, entry)
                turn = None
            case histories.Returned():
                if turn and entry.id in turn.calls:
                    yield _completed(turn, entry.id, entry.status, entry.output)
            case _:
                if not turn:
                    turn = _Turn(next(turn_ids), [])
                    yield events.TurnStarted(turn_id=turn.id)
                yield from _done(turn, own_id, entry)
    yield from _ended(turn, histories.Ended())


def _takes_steers(turn: _Turn) -> bool:
    return len(turn.command_ids) < limits.STEERS_PER_TURN


def _received(command_id: str, prompt: histories.Prompted, steer: bool) -> DurableEvent:
    body = SendPrompt(
        mode="steer" if steer else "queue", prompt=prompt.text, attachments=prompt.attachments or []
    )
    return events.CommandReceived(
        command_id=command_id, body=body, placement="steer" if steer else None
    )


def _done(
    turn: _Turn, own_id: str, entry: histories.Said | histories.Reasoned | histories.Called
) -> Iterator[DurableEvent]:
    turn.has_replied = isinstance(entry, histories.Said)
    match entry:
        case histories.Said():
            turn.text = entry.text
            yield events.MessageCompleted(turn_id=turn.id, message_id=own_id, text=entry.text)
        case histories.Reasoned():
            yield events.ReasoningCompleted(turn_id=turn.id, message_id=own_id, text=entry.text)
        case histories.Called():
            if entry.id in turn.calls:
                yield _completed(turn, entry.id)
            elif len(turn.calls) >= limits.OPEN_CALLS:
                yield _completed(turn, next(iter(turn.calls)))
            turn.calls[entry.id] = own_id
            turn.steps += 1
            yield events.ToolStarted(
                turn_id=turn.id,
                tool_call_id=own_id,
                name=entry.name,
                kind=entry.kind,
                input=entry.input,
            )


def _completed(
    turn: _Turn, call: str, status: events.ToolStatus = "unknown", output: str = _NO_RESULT
) -> DurableEvent:
    return events.ToolCompleted(
        turn_id=turn.id, tool_call_id=turn.calls.pop(call), status=status, output=output
    )


def _ended(turn: _Turn | None, end: histories.Ended) -> Iterator[DurableEvent]:
    if not turn:
        return
    for call in list(turn.calls):
        yield _completed(turn, call)
    error = Failure(code=Code.MODEL_ERROR, message=end.error or "The turn failed.", retryable=False)
    yield events.TurnCompleted(
        turn_id=turn.id,
        status=end.status or ("completed" if turn.has_replied else "interrupted"),
        command_ids=turn.command_ids,
        text=turn.text,
        # What was spent elsewhere is not this session's spending.
        usage=events.Usage(input_tokens=0, output_tokens=0, steps=turn.steps, seconds=0),
        error=error if end.status == "failed" else None,
    )

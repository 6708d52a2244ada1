"""Cuts an event's payload down to the size of a frame, leaving it valid for its type."""

from typing import Any, TypeVar

from pydantic_core import to_json

from longhaul_contracts import limits
from longhaul_contracts.events import CommandReceived, Payload, SessionBound

P = TypeVar("P", bound=Payload)

# Leaves room for the body's `type` and `overflow`.
_PAYLOAD_BYTES = limits.EVENT_BODY_BYTES - 512
# An id is never this long, so an id is never cut.
_SHORTEST_CUT = limits.ID_CHARS
_BULKY = ("input", "options", "output")
_NEVER_CUT = (SessionBound, CommandReceived)


def overflows(payload: Payload, body: bytes) -> bool:
    return len(body) > limits.EVENT_BODY_BYTES and not isinstance(payload, _NEVER_CUT)


def cut(payload: P) -> P:
    value = _clipped(payload.model_dump(exclude_none=True), _PAYLOAD_BYTES)
    if not _fits(_clipped(value, _SHORTEST_CUT)):
        value = _emptied(value)
    low, high = _SHORTEST_CUT, _PAYLOAD_BYTES
    while low < high:
        chars = (low + high + 1) // 2
        low, high = (chars, high) if _fits(_clipped(value, chars)) else (low, chars - 1)
    return payload.model_validate(_clipped(value, low))


def _fits(value: Any) -> bool:
    return len(to_json(value)) <= _PAYLOAD_BYTES


def _clipped(value: Any, chars: int) -> Any:
    match value:
        case str():
            return value[:chars]
        case dict():
            return {key: _clipped(item, chars) for key, item in value.items()}
        case list():
            return [_clipped(item, chars) for item in value]
    return value


def _emptied(value: Any) -> Any:
    """For bulk made of many small values, where cutting strings cannot help."""
    match value:
        case dict():
            return {
                key: type(item)() if key in _BULKY else _emptied(item)
                for key, item in value.items()
            }
        case list():
            return [_emptied(item) for item in value]
    return value

"""The `event` frame: writing one around a payload, and reading one of any release."""

from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from longhaul_contracts.events import DURABLE, EPHEMERAL, AnyEvent, Payload, ProductEvent, Unknown
from longhaul_contracts.model import Stored

P = TypeVar("P", bound=Payload, covariant=True)


@dataclass(frozen=True, slots=True)
class Event(Generic[P]):
    """One event. An ephemeral one has `seq` 0. `frame` is its JSON as it was published."""

    seq: int
    occurred_at: str
    type: str
    payload: P
    overflow: Stored | None
    frame: dict[str, Any] = field(repr=False)


def encode_body(payload: Payload, overflow: Stored | None = None) -> bytes:
    if isinstance(payload, ProductEvent):
        return b'{"type":"%b","payload":%b}' % (payload.name.encode(), to_json(payload.value))
    rest = b',"overflow":' + overflow.encode() if overflow else b""
    return b'{"type":"%b","payload":%b%b}' % (payload.type.encode(), payload.encode(), rest)


def encode_durable(seq: int, occurred_at: str, body: bytes) -> bytes:
    template = (
        b'{"kind":"event","delivery_semantics":"durable","seq":%d,"occurredAt":"%b","body":%b}'
    )
    return template % (seq, occurred_at.encode(), body)


def encode_ephemeral(occurred_at: str, payload: Payload) -> bytes:
    template = b'{"kind":"event","delivery_semantics":"ephemeral","occurredAt":"%b","body":%b}'
    return template % (occurred_at.encode(), encode_body(payload))


def read_payload(event_type: str, value: Any) -> AnyEvent:
    """Ignores unknown fields; what this release cannot read at all comes back as `Unknown`."""
    if model := DURABLE.get(event_type) or EPHEMERAL.get(event_type):
        try:
            return model.model_validate(value, extra="ignore")
        except ValidationError:
            pass
    return Unknown(value=value)


def read_event(frame: dict[str, Any]) -> Event[AnyEvent]:
    body = frame["body"]
    overflow = body.get("overflow")
    return Event(
        seq=frame.get("seq", 0),
        occurred_at=frame["occurredAt"],
        type=body["type"],
        payload=read_payload(body["type"], body["payload"]),
        overflow=overflow and Stored.model_validate(overflow, extra="ignore"),
        frame=frame,
    )


def decode_event(data: bytes) -> Event[AnyEvent]:
    return read_event(from_json(data))

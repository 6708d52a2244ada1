"""The lenient reading of events, which lets a client outlive its release."""

import json

import pytest

from longhaul_contracts import events
from longhaul_contracts.envelope import decode_event
from longhaul_contracts.model import Stored


def decoded(**body):
    frame = {"kind": "event", "seq": 7, "occurredAt": "2030-01-01T00:00:00Z", "body": body}
    return decode_event(json.dumps({**frame, "later": 1}).encode())


def test_unknown_fields_are_ignored_at_every_level():
    stored = {"ref": "sha256:" + "0" * 64, "byteSize": 1, "sha256": "0" * 64}
    payload = {"commandId": "c", "body": {"type": "session.stop", "later": 1}, "later": 1}
    event = decoded(
        type="supervisor.command.received",
        payload=payload,
        overflow={**stored, "later": 1},
        later=1,
    )
    assert event.payload == events.CommandReceived(command_id="c", body={"type": "session.stop"})
    assert (event.seq, event.overflow) == (7, Stored(**stored))


@pytest.mark.parametrize(
    ("event_type", "payload"),
    [
        ("agent.later", {"a": 1}),
        ("product.order.placed", [1, None]),
        ("agent.session.state.changed", {"state": "later"}),
    ],
)
def test_an_event_that_cannot_be_read_keeps_its_place_and_its_value(event_type, payload):
    event = decoded(type=event_type, payload=payload)
    assert (event.seq, event.type, event.payload) == (7, event_type, events.Unknown(value=payload))

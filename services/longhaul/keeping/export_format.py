"""An export's entries, in their order. What a release has written, every later one must read."""

from typing import Annotated, Literal

from pydantic import Field

from longhaul_contracts import limits
from longhaul_contracts.model import Count, Model, Number, Sha256

_YEAR_9999_MS = 253_402_300_799_000


class Session(Model):
    kind: Literal["session"] = "session"
    head: Number
    # Chained over the frames, as in the log.
    digest: Sha256
    connection_generation: Count
    acked_event_seq: Count
    # A fork's: the payload with its ancestors' events.
    inheritance: Sha256 | None = None
    had_credentials: bool


class Events(Model):
    """Each line is a traceparent or a hyphen, a space, and a frame as it was published."""

    kind: Literal["events"] = "events"


class Commands(Model):
    """Each line is a `Command`."""

    kind: Literal["commands"] = "commands"


class Command(Model):
    id_hash: Sha256
    body_hash: Sha256
    number: Number | None = None
    ack: str
    arrived_at_ms: Annotated[Count, Field(le=_YEAR_9999_MS)]


class Payload(Model):
    """Any number of these come last."""

    kind: Literal["payload"] = "payload"
    sha256: Sha256
    byte_size: Annotated[Count, Field(le=limits.PAYLOAD_BYTES)]

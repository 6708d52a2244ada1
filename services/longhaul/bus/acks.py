"""Publishes the answers to a product's frame on its session's `ack` subject."""

from collections.abc import Iterable, Mapping

from longhaul.bus.connection import Bus, session_headers
from longhaul.observability import tracing
from longhaul_contracts import subjects
from longhaul_contracts.frames import Answer
from longhaul_contracts.subjects import SessionKey

# Any longer and the answer might not fit NATS's control line, which costs the connection.
_SUBJECT_BYTES = 1024
_CORRELATION_CHARS = 128


async def publish(
    bus: Bus,
    key: SessionKey,
    answers: Iterable[Answer],
    session_id: str | None,
    frame_headers: Mapping[str, str] | None = None,
) -> None:
    subject = key.subject("ack")
    if len(subject.encode()) > _SUBJECT_BYTES:
        return
    session_id = session_id or (None if key.token.startswith("h=") else key.token)
    headers = session_headers(session_id) if session_id else {}
    if correlation := (frame_headers or {}).get(subjects.CORRELATION_HEADER):
        headers[subjects.CORRELATION_HEADER] = correlation[:_CORRELATION_CHARS]
    if traceparent := tracing.traceparent():
        headers[subjects.TRACE_HEADER] = traceparent
    for answer in answers:
        # JetStream's ack is not awaited: a sender that gets no answer sends again.
        await bus.nats.publish(subject, answer.encode(), headers=headers or None)

"""Reads events and sessions from Postgres."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from longhaul.core.evolve import evolve
from longhaul.core.state import State
from longhaul.log import ledger, snapshots
from longhaul.log.database import Database
from longhaul_contracts import limits
from longhaul_contracts.envelope import Event, decode_event
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.events import Payload
from longhaul_contracts.model import epoch_ms
from longhaul_contracts.subjects import SessionKey

DAMAGED = "The session's log is damaged. Run `longhaul verify`."


class Record(NamedTuple):
    seq: int
    traceparent: str | None
    frame: bytes


@dataclass(frozen=True)
class Session:
    id: int
    head: int
    acked_event_seq: int
    lease: str | None
    snapshot: bytes | None


class Replayed(NamedTuple):
    head: int
    lease: str | None
    # That of the first event.
    traceparent: str | None
    # Joined by commas.
    frames: bytes | None


async def find(db: Database, key: SessionKey) -> Session:
    return Session(*await _row(db, "read.session", key))


async def replay(
    db: Database, key: SessionKey, after: int, limit: int | None, max_bytes: int
) -> Replayed:
    until = after + min(limit or limits.REPLAY_EVENTS, limits.REPLAY_EVENTS)
    return Replayed(*await _row(db, "read.replay", key, after=after, until=until, bytes=max_bytes))


async def _row(db: Database, query: str, key: SessionKey, **values: int) -> Sequence[Any]:
    rows: list[Sequence[Any]] = (
        await db.run(query, key._asdict() | values) if key.well_formed else []
    )
    if not rows:
        raise Refusal(Code.UNKNOWN_SESSION, "There is no such session.")
    return rows[0]


def check_held(session: Session | Replayed, lease: str) -> None:
    if session.lease != lease:
        raise Refusal(Code.FENCED, "The session is no longer this worker's.")


async def page(db: Database, session_id: int, after: int, until: int) -> list[Record]:
    until = min(until, after + limits.REPLAY_EVENTS)
    values = {"session": session_id, "after": after, "until": until, "bytes": limits.MIB}
    return list(map(Record._make, await db.run("read.events", values))) if after < until else []


async def pages(
    db: Database, session_id: int, after: int, until: int
) -> AsyncIterator[list[Record]]:
    while records := await page(db, session_id, after, until):
        yield records
        after = records[-1].seq


async def chosen(
    db: Database, session_id: int, seqs: Sequence[int]
) -> AsyncIterator[Event[Payload]]:
    """The events with those seqs, in the order given."""
    while seqs:
        values = {"session": session_id, "seqs": list(seqs), "bytes": limits.MIB}
        rows = await db.run("read.chosen_events", values)
        for (frame,) in rows:
            if frame is None:
                raise Refusal(Code.INTERNAL, DAMAGED)
            yield decode_event(frame)
        seqs = seqs[len(rows) :]


async def nearest(
    db: Database, session_id: int, seq: int, *types: type[Payload], backwards: bool = False
) -> Event[Payload] | None:
    """The first event of one of these types at or after `seq`, or at or before it."""
    patterns = [b'%%Z","body":{"type":"%b"%%' % each.type.encode() for each in types]
    values = {"session": session_id, "seq": seq, "patterns": patterns}
    rows = await db.run("read.last_of_type" if backwards else "read.next_of_type", values)
    return decode_event(rows[0][1]) if rows else None


async def state_of(db: Database, session_id: int, head: int, snapshot: bytes | None) -> State:
    return snapshots.decode(snapshot, head) or await fold(db, session_id, head)


async def fold(
    db: Database,
    session_id: int,
    head: int,
    so_far: State | None = None,
    spending: ledger.Entries | None = None,
) -> State:
    """Also adds what the events spent to `spending`."""
    state = so_far or State()
    async for records in pages(db, session_id, state.head, head):
        for record in records:
            event = decode_event(record.frame)
            before, state = state, evolve(state, event.payload, epoch_ms(event.occurred_at))
            if spending is not None:
                ledger.note(spending, before, state)
    if state.head != head:
        raise Refusal(Code.INTERNAL, DAMAGED)
    return state

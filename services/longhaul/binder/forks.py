"""Finds what a fork starts from, so that its binding can name it for good.

A fork that cannot use its checkpoint's conversation gets an account: its ancestors' events, copied
as they are into its own payloads. A worker may read no log but its own session's, and retells them.
"""

import asyncio
import json
import tempfile
from functools import partial
from typing import IO

from longhaul.client.asking import patiently
from longhaul.client.payloads import SessionPayloads
from longhaul.core import retelling
from longhaul.log import reader
from longhaul.log.database import Database
from longhaul_contracts import events
from longhaul_contracts.bootstrap import ForkFrom
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.events import CheckpointSaved, CheckpointSkipped, SessionBound
from longhaul_contracts.subjects import SessionKey

_TYPE = b'Z","body":{"type":"'
_RETOLD = tuple(b'%b"' % each.type.encode() for each in retelling.SOURCES)


async def with_origin(
    db: Database, tenant: str, bound: SessionBound, payloads: SessionPayloads
) -> SessionBound:
    fork = bound.body.fork_from
    assert fork
    bound, needs_account = await patiently(partial(_placed, db, tenant, bound, fork), None)
    if not needs_account:
        return bound
    with await asyncio.to_thread(tempfile.TemporaryFile) as file:
        await patiently(partial(_copy_ancestors, db, tenant, bound, file), None)
        return bound.model_copy(update={"account": await payloads.put(file)})


async def _placed(
    db: Database, tenant: str, bound: SessionBound, fork: ForkFrom
) -> tuple[SessionBound, bool]:
    parent, first = await _session(db, tenant, fork)
    if fork.seq > parent.head:
        raise Refusal(Code.INVALID_COMMAND, f"That session's last event is {parent.head}.")
    if parent.head < (first.adopted_until or 0):
        raise Refusal(Code.INVALID_COMMAND, "That session's history is still being adopted.")
    find = partial(reader.nearest, db, parent.id)
    until = forked_at = fork.seq
    boundary = await find(fork.seq, events.TurnStarted, events.TurnCompleted, backwards=True)
    if boundary and isinstance(boundary.payload, events.TurnStarted):
        end = await find(fork.seq, events.TurnCompleted)
        until, forked_at = (end.seq, end.seq) if end else (parent.head, fork.seq)

    # A parent that has not run yet may itself be a fork.
    origin, lacks_account = first.origin, first.has_account
    if found := await _checkpoint(db, parent.id, until):
        seq, saved = found
        folders = list(filter(None, [*(saved.earlier_folders or ()), saved.folder]))
        origin = events.Origin(
            session_id=fork.session_id, seq=seq, manifest=saved.manifest, folders=folders
        )
        forked_at, lacks_account = max(forked_at, seq), lacks_account and not saved.briefed
    is_handoff = first.body.agent.provider != bound.body.agent.provider
    placed = bound.model_copy(update={"origin": origin, "forked_at": forked_at})
    return placed, is_handoff or lacks_account


async def _checkpoint(db: Database, row_id: int, until: int) -> tuple[int, CheckpointSaved] | None:
    """The one that a worker would have restored at that point: not one logged as damaged."""
    find = partial(reader.nearest, db, row_id, backwards=True)
    while event := await find(until, CheckpointSaved, CheckpointSkipped):
        match event.payload:
            case CheckpointSaved() as saved:
                return event.seq, saved
            case CheckpointSkipped(seq=int(), previous=previous):
                until = previous or 0
            case _:
                until = event.seq - 1
    return None


async def _session(
    db: Database, tenant: str, fork: ForkFrom
) -> tuple[reader.Session, SessionBound]:
    session = await reader.find(db, SessionKey.of(tenant, fork.session_id))
    first = await reader.nearest(db, session.id, 1, SessionBound)
    assert first
    assert isinstance(first.payload, SessionBound)
    return session, first.payload


async def _copy_ancestors(db: Database, tenant: str, bound: SessionBound, file: IO[bytes]) -> None:
    """Writes a line with each one's id, oldest first, and after it that session's frames."""
    ancestors: list[tuple[str, int, int]] = []
    while fork := bound.body.fork_from:
        until = bound.forked_at or _forked_at(fork, bound.origin)
        session, bound = await _session(db, tenant, fork)
        ancestors.append((fork.session_id, session.id, until))
    await asyncio.to_thread(file.truncate, file.seek(0))
    for session_id, row_id, until in reversed(ancestors):
        await asyncio.to_thread(file.write, json.dumps(session_id).encode() + b"\n")
        async for records in reader.pages(db, row_id, 0, until):
            # Decoding a long log here would keep other sessions' commands waiting.
            frames = [each.frame + b"\n" for each in records if _is_retold(each.frame)]
            await asyncio.to_thread(file.writelines, frames)


def _forked_at(fork: ForkFrom, origin: events.Origin | None) -> int:
    """For a fork that an earlier release bound."""
    return max(fork.seq, origin.seq if origin and origin.session_id == fork.session_id else 0)


def _is_retold(frame: bytes) -> bool:
    return frame.startswith(_RETOLD, frame.index(_TYPE) + len(_TYPE))

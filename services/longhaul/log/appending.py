"""Writes drafts with `longhaul.append`, whose rules are in its migration."""

from collections.abc import Collection, Sequence
from typing import Any

from pydantic_core import to_json

from longhaul.log import ledger, snapshots
from longhaul.log.database import Database
from longhaul.log.draft import Draft


async def append(db: Database, drafts: Sequence[Draft]) -> Collection[int]:
    """Gives the ids of those that were written. Someone else has got ahead of the rest."""
    records = [record for draft in drafts for record in draft.records]
    commands = [
        {"session": draft.id, **key._asdict(), **row._asdict()}
        for draft in drafts
        for key, row in draft.commands.items()
    ]
    values = {
        "drafts": _json([_session(draft, place) for place, draft in enumerate(drafts, 1)]),
        "snapshots": [snapshots.encode(draft.state) for draft in drafts],
        "event_sessions": _numbers([draft.id for draft in drafts for _ in draft.records]),
        "event_seqs": _numbers([each.seq for each in records]),
        "event_traceparents": [each.traceparent for each in records],
        "event_frames": [each.frame for each in records],
        "commands": _json([{name: _cell(row[name]) for name in row} for row in commands]),
        "rpcs": _json([{"session": d.id, **vars(row)} for d in drafts for row in d.rpcs.values()]),
        "credentials": _json(
            [{"session": d.id, **row._asdict()} for d in drafts for row in d.credentials.values()]
        ),
        "usage": _json(
            [row for d in drafts for row in ledger.rows(d.id, d.key.tenant, d.spending)]
        ),
    }
    return {row_id for (row_id,) in await db.run("append.append", values)}


def _session(draft: Draft, place: int) -> dict[str, object]:
    return {
        "place": place,
        "id": draft.id,
        "version": draft.version,
        "head": draft.state.head,
        "digest": _cell(draft.digest),
        "connection_generation": draft.connection_generation,
        "acked_event_seq": draft.acked_event_seq,
        "early_commands": draft.early_commands,
        "lease": draft.lease,
        "batch": draft.batch,
        "credentials_version": draft.credentials_version,
        "unseen": list(map(_cell, draft.unseen)) or None,
        **snapshots.columns(draft.state),
    }


def _cell(value: object) -> object:
    return f"\\x{value.hex()}" if isinstance(value, bytes) else value


def _json(rows: list[dict[str, Any]]) -> str | None:
    return to_json(rows).decode() if rows else None


def _numbers(values: Sequence[int | None]) -> str:
    """As an array's text. psycopg would search a list for its type, and prepare anew for each."""
    return f"{{{to_json(values)[1:-1].decode()}}}"

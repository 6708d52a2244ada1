"""Writes units of work with `longhaul.append`, whose rules are in its migration."""

from collections.abc import Collection, Sequence
from typing import Any

from pydantic_core import to_json

from longhaul.log import snapshots, usage_ledger
from longhaul.log.database import Database
from longhaul.log.unit_of_work import UnitOfWork


async def append(db: Database, units: Sequence[UnitOfWork]) -> Collection[int]:
    """Gives the ids of those that were written. Someone else has got ahead of the rest."""
    records = [record for unit in units for record in unit.records]
    commands = [
        {"session": unit.id, **key._asdict(), **row._asdict()}
        for unit in units
        for key, row in unit.commands.items()
    ]
    values = {
        "drafts": _json([_session(unit, place) for place, unit in enumerate(units, 1)]),
        "snapshots": [snapshots.encode(unit.state) for unit in units],
        "event_sessions": _numbers([unit.id for unit in units for _ in unit.records]),
        "event_seqs": _numbers([each.seq for each in records]),
        "event_traceparents": [each.traceparent for each in records],
        "event_frames": [each.frame for each in records],
        "commands": _json([{name: _cell(row[name]) for name in row} for row in commands]),
        "rpcs": _json([{"session": u.id, **vars(row)} for u in units for row in u.rpcs.values()]),
        "credentials": _json(
            [{"session": u.id, **row._asdict()} for u in units for row in u.credentials.values()]
        ),
        "usage": _json(
            [row for u in units for row in usage_ledger.rows(u.id, u.key.tenant, u.spending)]
        ),
    }
    return {row_id for (row_id,) in await db.run("append.append", values)}


def _session(unit: UnitOfWork, place: int) -> dict[str, object]:
    return {
        "place": place,
        "id": unit.id,
        "version": unit.version,
        "head": unit.state.head,
        "digest": _cell(unit.digest),
        "connection_generation": unit.connection_generation,
        "acked_event_seq": unit.acked_event_seq,
        "early_commands": unit.early_commands,
        "lease": unit.lease,
        "batch": unit.batch,
        "credentials_version": unit.credentials_version,
        "unseen": list(map(_cell, unit.unseen)) or None,
        **snapshots.columns(unit.state),
    }


def _cell(value: object) -> object:
    return f"\\x{value.hex()}" if isinstance(value, bytes) else value


def _json(rows: list[dict[str, Any]]) -> str | None:
    return to_json(rows).decode() if rows else None


def _numbers(values: Sequence[int | None]) -> str:
    """As an array's text. psycopg would search a list for its type, and prepare anew for each."""
    return f"{{{to_json(values)[1:-1].decode()}}}"

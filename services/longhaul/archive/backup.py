"""Writes a running installation's tables, as of one moment, and then its payloads, to a file.

A payload is stored before any event names it, a pack before the index does, and neither is removed
while a backup runs. So a listing that is made after the snapshot has all that the snapshot names.
"""

import graphlib
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import IO

from psycopg.sql import SQL, Composed, Identifier

from longhaul.archive import backup_format as entries
from longhaul.archive import container, transactions
from longhaul.extensions.interface import RemovingStore
from longhaul.log import migrations, reader
from longhaul.settings import BadSettings
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.events import CheckpointSaved
from longhaul_contracts.model import timestamp
from longhaul_contracts.subjects import SessionKey


@dataclass(frozen=True)
class Contents:
    taken_at: str
    sessions: int
    tenants: list[str]
    payloads: int


async def back_up(url: str, store: RemovingStore | None, file: IO[bytes]) -> Contents:
    """What has been written is of no use if this raises."""
    writer, count = container.Writer(file, "backup"), 0
    # Two transactions, so that vacuum is not held back while the payloads are copied.
    async with transactions.transaction(url, "backup.announce") as announcing:
        if not await migrations.latest(announcing):
            raise BadSettings("The database at postgres_url holds nothing of longhaul's.")
        async with transactions.transaction(url, "backup.snapshot") as db:
            if store is not None:
                await _check_store(db, store)
            tables = await tables_of(db)
            heading = entries.Backup(
                migration=await migrations.latest(db),
                taken_at=timestamp(time.time_ns() // 1_000_000),
                tables=len(tables),
                sequences=dict(await transactions.rows(db, "backup.sequences")),
                has_payloads=store is not None,
            )
            await writer.add(heading)
            for table in tables:
                await writer.add(table, _rows(db, table))
            [(sessions, tenants)] = await transactions.rows(db, "backup.summary")
        if store is not None:
            count = await _add_payloads(writer, store)
    writer.finish()
    return Contents(heading.taken_at, sessions, tenants, count)


async def _check_store(db: transactions.Connection, store: RemovingStore) -> None:
    """A wrong or unmounted store lacks most of what the log names. Less must not stop backups."""
    rows, missing = await transactions.rows(db, "backup.checkpoints"), 0
    for tenant, token, frame in rows:
        event = reader.decoded(frame)
        if event and isinstance(saved := event.payload, CheckpointSaved) and saved.manifest:
            try:
                await store.get(SessionKey(tenant, token), saved.manifest.sha256)
            except Refusal as refusal:
                if refusal.code != Code.UNKNOWN_PAYLOAD:
                    raise
                missing += 1
    if 2 * missing > len(rows):
        raise BadSettings(
            f"payload_store lacks {missing} of the {len(rows)} checkpoints that were looked for. "
            "Is it this installation's, and mounted? --database-only does without it."
        )


async def tables_of(db: transactions.Connection) -> list[entries.Table]:
    rows = await transactions.rows(db, "backup.tables")
    columns = {name: own for name, own, _ in rows}
    order = graphlib.TopologicalSorter({name: named for name, _, named in rows}).static_order()
    return [entries.Table(name=name, columns=columns[name]) for name in order]


def copying(table: entries.Table, direction: SQL) -> Composed:
    columns = SQL(", ").join(map(Identifier, table.columns))
    return SQL("COPY {} ({}) {}").format(Identifier("longhaul", table.name), columns, direction)


async def _rows(db: transactions.Connection, table: entries.Table) -> AsyncIterator[bytes]:
    async with db.cursor().copy(copying(table, SQL("TO STDOUT"))) as copy:
        async for row in copy:
            yield bytes(row)


async def _add_payloads(writer: container.Writer, store: RemovingStore) -> int:
    count = 0
    async for each in store.kept():
        try:
            size, chunks = await store.get(each.session, each.sha256)
        except Refusal as refusal:  # Its removal was under way when the backup began.
            if refusal.code != Code.UNKNOWN_PAYLOAD:
                raise
            continue
        tenant, token = each.session
        heading = entries.Payload(tenant=tenant, token=token, sha256=each.sha256, byte_size=size)
        await writer.add(heading, chunks)
        count += 1
    return count

"""Restores a backup into an empty database and an empty store, atomically.

The schema is made as it was at the backup's migration, filled, and then migrated like any other, in
one transaction. So a backup opens in every later release.
"""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import IO

import psycopg
from psycopg.sql import SQL, Identifier

from longhaul.archive import backup, container, transactions
from longhaul.archive import backup_format as entries
from longhaul.archive.container import damaged
from longhaul.extensions.interface import PayloadStore, RemovingStore
from longhaul.log import migrations
from longhaul.log.database import statement
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.subjects import SessionKey

# Services fill these by merely running.
_INCIDENTAL = {"migrations", "leases", "collections"}


@dataclass(frozen=True)
class Restored:
    contents: backup.Contents
    has_payloads: bool
    # Some of what is encrypted in it, to try the keys on.
    secrets: list[str]
    data_keys: list[str]


async def check(file: IO[bytes]) -> container.Reader:
    reader = await container.Reader.checked(file, "backup")
    if (number := (await reader.expect(entries.Backup)).migration) > migrations.newest():
        detail = (
            f"The backup is at migration {number}, and this release knows only "
            f"{migrations.newest()}. Nothing was changed. Restore it with a newer longhaul."
        )
        raise Refusal(Code.INVALID_FILE, detail)
    return reader


async def restore(url: str, store: PayloadStore | None, reader: container.Reader) -> Restored:
    reader.rewind()
    heading, count = await reader.expect(entries.Backup), 0
    async with transactions.transaction(url, "migrate.lock") as db:
        await _require_empty(db)
        store = store if heading.has_payloads else None
        async with _emptied_on_failure(store):
            if await migrations.latest(db) > heading.migration:
                await db.execute(statement("backup.drop"))
            await migrations.advance(db, heading.migration)
            await _fill(db, reader, heading)
            await migrations.advance(db, migrations.newest())
            await db.execute(statement("backup.fence"))
            while store is not None and (each := await reader.heading(entries.Payload)):
                session = SessionKey(each.tenant, each.token)
                await store.put(session, each.sha256, each.byte_size, reader.content())
                count += 1
        [(sessions, tenants)] = await transactions.rows(db, "backup.summary")
        secrets = [secret for (secret,) in await transactions.rows(db, "backup.secret")]
        data_keys = [key for (key,) in await transactions.rows(db, "backup.data_keys")]
    contents = backup.Contents(heading.taken_at, sessions, tenants, count)
    return Restored(contents, store is not None, secrets, data_keys)


async def _require_empty(db: transactions.Connection) -> None:
    """Looks before it locks, so that a database in use by mistake is not even held up."""
    await migrations.latest(db)
    names = [each.name for each in await backup.tables_of(db) if each.name not in _INCIDENTAL]
    for is_final in (False, True):
        for name in names:
            table = Identifier("longhaul", name)
            if is_final:
                await db.execute(SQL("LOCK TABLE {}").format(table))
            if await (
                await db.execute(SQL("SELECT true FROM {} LIMIT 1").format(table))
            ).fetchall():
                detail = f"The database is not empty: it has {name}. Nothing was changed."
                raise Refusal(Code.CONFIGURATION_CONFLICT, detail)


@contextlib.asynccontextmanager
async def _emptied_on_failure(store: PayloadStore | None) -> AsyncIterator[None]:
    """A store that has payloads may be another installation's, which this one would collect."""
    if not isinstance(store, RemovingStore):
        yield
        return
    async for _ in store.kept():
        detail = (
            "The payload store is not empty. Nothing was changed. Empty it, or use "
            "--database-only if it is this installation's own and has survived."
        )
        raise Refusal(Code.CONFIGURATION_CONFLICT, detail)
    try:
        yield
    except BaseException:
        with contextlib.suppress(Refusal):
            async for each in store.kept():
                await store.remove(each.session, each.sha256)
        raise


async def _fill(
    db: transactions.Connection, reader: container.Reader, heading: entries.Backup
) -> None:
    known = {each.name: each for each in await backup.tables_of(db)}
    every = [Identifier("longhaul", name) for name in known]
    await db.execute(SQL("TRUNCATE {}").format(SQL(", ").join(every)))
    # The projections are in the backup too, and triggers would make them a second time.
    for table in every:
        await db.execute(SQL("ALTER TABLE {} DISABLE TRIGGER USER").format(table))
    try:
        for _ in range(heading.tables):
            entry = await reader.expect(entries.Table)
            if not (own := known.pop(entry.name, None)) or set(own.columns) != set(entry.columns):
                detail = (
                    f"The backup's table {entry.name!r:.70} is not as migration "
                    f"{heading.migration} makes it. Nothing was changed."
                )
                raise Refusal(Code.INVALID_FILE, detail)
            async with db.cursor().copy(backup.copying(entry, SQL("FROM STDIN"))) as copy:
                async for chunk in reader.content():
                    await copy.write(chunk)
        for name, value in heading.sequences.items():
            await db.execute(statement("backup.set_sequence"), {"name": name, "value": value})
    except (psycopg.DataError, psycopg.IntegrityError, psycopg.errors.UndefinedTable) as error:
        raise damaged(f"Postgres refuses a value in it ({type(error).__name__})") from None
    if known:
        raise damaged(f"it lacks the table {min(known)}")
    for table in every:
        await db.execute(SQL("ALTER TABLE {} ENABLE TRIGGER USER").format(table))
        await db.execute(SQL("ANALYZE {}").format(table))

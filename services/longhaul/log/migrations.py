"""Brings the schema up to date, in one transaction."""

import asyncio
import logging

import psycopg

from longhaul.log.database import CONNECTION, SQL, check_url, first_line, statement
from longhaul.settings import BadSettings

_RETRY_SECONDS = 0.1
# libpq gives a failed connection no SQLSTATE, so its text is all there is to go by.
_HOPELESS = ("authentication failed", "does not exist", "no password supplied")

_logger = logging.getLogger(__name__)


async def migrate_when_reachable(url: str) -> None:
    told = False
    while True:
        try:
            return await migrate(url)
        except psycopg.OperationalError as error:
            if any(sign in str(error) for sign in _HOPELESS):
                raise BadSettings(f"Postgres refused postgres_url: {first_line(error)}") from None
            if not told:
                _logger.warning("Waiting for Postgres: %s", first_line(error))
            told = True
        except psycopg.errors.InsufficientPrivilege as error:
            raise BadSettings(f"postgres_url's user lacks a right: {first_line(error)}") from None
        await asyncio.sleep(_RETRY_SECONDS)


async def migrate(url: str) -> None:
    check_url(url)
    scripts = {int(each.name[:4]): each for each in (SQL / "migrations").iterdir()}
    async with await psycopg.AsyncConnection.connect(url, **CONNECTION) as db, db.transaction():
        await db.execute(statement("migrate.lock"))
        if await (await db.execute(statement("migrate.exists"))).fetchone() != (True,):
            await db.execute(statement("migrate.create"))
        [(latest,)] = await (await db.execute(statement("migrate.latest"))).fetchall()
        if latest > max(scripts):
            raise BadSettings(
                f"The database is at migration {latest}, and this release knows only "
                f"{max(scripts)}. Run a newer longhaul."
            )
        for number in range(latest + 1, max(scripts) + 1):
            await db.execute(scripts[number].read_bytes())
            await db.execute(statement("migrate.record"), {"number": number})

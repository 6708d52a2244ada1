"""Connections to Postgres, and the named statements in sql/."""

import contextlib
import functools
import re
from collections.abc import AsyncIterator, Mapping
from importlib.resources import files
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import AsyncConnectionPool

from longhaul.settings import BadSettings
from longhaul_contracts.errors import Code, Refusal

SQL = files(__package__) / "sql"

_WAIT_SECONDS = 3
# Without these, a cut connection goes unnoticed for the kernel's default of many minutes.
CONNECTION: dict[str, Any] = {
    "autocommit": True,
    "fallback_application_name": "longhaul",
    "connect_timeout": _WAIT_SECONDS,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 10_000,
}


class Unavailable(Refusal):
    """Postgres cannot do it now. A write may or may not have been committed."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(Code.UNAVAILABLE, f"Postgres is unavailable: {first_line(cause)}")


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def check_url(url: str) -> None:
    try:
        conninfo_to_dict(url)
    except psycopg.ProgrammingError:  # Its message would quote the password.
        raise BadSettings("postgres_url is not a Postgres connection string.") from None


@functools.cache
def statement(name: str) -> bytes:
    """`read.events` is what follows `-- name: events` in sql/read.sql."""
    file, _, label = name.partition(".")
    _, *parts = re.split(r"^-- name: (\w+)\n", (SQL / f"{file}.sql").read_text("utf-8"), flags=re.M)
    text = dict(zip(parts[::2], parts[1::2], strict=True))[label]
    # psycopg parses a statement of over 4 KiB again each time that it runs.
    return " ".join(re.sub(r"^ *--.*", "", text, flags=re.M).split()).encode()


class Database:
    def __init__(self, pool: AsyncConnectionPool) -> None:
        self._pool = pool

    async def run(self, name: str, values: Mapping[str, Any] | None = None) -> list[Any]:
        """Runs one named statement as a transaction of its own, and returns its rows."""
        try:
            connection = await self._pool.getconn()
        except psycopg.OperationalError as error:
            raise Unavailable(error) from error
        try:
            cursor = await connection.execute(statement(name), values, binary=True)
            return await cursor.fetchall() if cursor.rownumber is not None else []
        except (psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction) as error:
            if connection.broken:
                await self._pool.check()  # A restart has killed the idle ones too.
            raise Unavailable(error) from error
        finally:
            await self._pool.putconn(connection)


@contextlib.asynccontextmanager
async def connect(url: str, connections: int = 8) -> AsyncIterator[Database]:
    check_url(url)
    pool = AsyncConnectionPool(
        url,
        kwargs=CONNECTION,
        min_size=1,
        max_size=connections,
        timeout=_WAIT_SECONDS,
        # The pool's back-off doubles until this passes; keeping it short keeps recovery quick.
        reconnect_timeout=1,
        open=False,
    )
    async with pool:
        yield Database(pool)

import asyncio

import psycopg
import pytest

from longhaul.log import database, migrations
from tests.installation import eventually


async def test_text_is_text_whatever_encoding_the_server_would_choose(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {admin.info.dbname} SET client_encoding = 'SQL_ASCII'")
    async with database.connect(postgres_url) as db:
        assert await db.run("server.standbys") == [("",)]


@pytest.mark.parametrize("is_first", [True, False], ids=["in a pipeline", "by itself"])
async def test_a_cancelled_statement_ends_and_frees_its_connection(postgres_url, is_first):
    await migrations.migrate_when_reachable(postgres_url)
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = %s::regclass"
    async with database.connect(postgres_url, connections=1) as db:
        if not is_first:
            await db.run("server.backend")
        with psycopg.connect(postgres_url) as other:

            def waiters():
                return other.execute(waiting, ["longhaul.leases"]).fetchone()[0]

            other.execute("LOCK longhaul.leases")
            running = asyncio.create_task(db.run("leases.now"))
            await eventually(waiters)
            running.cancel()
            await asyncio.wait([running])
            assert running.cancelled()
            assert not waiters()
        assert len(await db.run("leases.now")) == 1

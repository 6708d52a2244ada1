"""Postgres with a synchronous standby, reached by a multi-host URL and through PgBouncer."""

import asyncio
import contextlib

import psycopg
import pytest

from longhaul import Client
from longhaul.log import database, migrations
from longhaul.log.database import Unavailable
from longhaul.settings import BadSettings
from tests.chaos.certificates import Authority
from tests.chaos.pgbouncer import run_pgbouncer
from tests.chaos.postgres_pair import run_postgres
from tests.chaos.test_nats_tls import longhaul
from tests.installation import eventually

WAITING = "SELECT query FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
CREATE = "append.create", {"tenant": ["default"], "token": ["s"]}
LOAD = "append.load", {**CREATE[1], "first": [True], "id_hash": [b""], "body_hash": [b""]}


@pytest.fixture
async def pair(folder, authority):
    async with run_postgres(folder, authority.issue("postgres")) as pair:
        yield pair


@pytest.fixture(params=["hosts", "pgbouncer"])
async def url(request, pair):
    async with contextlib.AsyncExitStack() as stack:
        if request.param == "hosts":
            yield pair.url_at(pair.ports[pair.standby], pair.ports[pair.primary])
        else:
            yield (await stack.enter_async_context(run_pgbouncer(pair))).url


async def retry_unavailable(db, name, values=None):
    async def attempt():
        with contextlib.suppress(Unavailable):
            return [await db.run(name, values)]

    return (await eventually(attempt))[0]


@pytest.mark.slow
async def test_a_session_goes_on_after_a_failover(pair, url, installation, nats_url):
    await installation.start(postgres_url=url)
    async with Client(nats_url, timeout=60) as client:
        session = await client.open(agent="scripted")
        for _ in range(2):
            for _ in range(8):  # Often enough for a statement to be prepared.
                assert (await (await session.prompt("hello")).result()).status == "completed"
            await pair.promote()
            await pair.rebuild_standby()
        assert (await (await session.prompt("hello")).result()).status == "completed"
        types = [event.frame["body"]["type"] async for event in session.history()]
    await installation.stop()
    assert types.count("agent.turn.completed") == 17


@pytest.mark.slow
@pytest.mark.parametrize("again", [LOAD, CREATE], ids=["read", "write that finds it done"])
async def test_a_commit_that_the_standby_lacks_is_not_told_to_anyone(pair, url, again):
    await migrations.migrate(url)
    async with database.connect(url) as db:
        await pair.nodes[pair.standby].kill()
        writing = asyncio.create_task(db.run(*CREATE))
        await eventually(pair.cancel_waits)
        with pytest.raises(Unavailable, match="standby has not confirmed"):
            await writing
        assert await pair.ask(pair.primary, "SELECT token FROM longhaul.sessions") == [("s",)]

        retrying = asyncio.create_task(db.run(*again))
        await eventually(lambda: retrying.done() or pair.ask(pair.primary, WAITING))
        await pair.promote()
        with pytest.raises(Unavailable):
            await retrying
        await pair.rebuild_standby()
        [(row_id, *_)] = await retry_unavailable(db, *LOAD)
        assert row_id is None


@pytest.mark.slow
async def test_nothing_is_read_from_a_standby_that_the_pooler_leads_to(pair):
    async with run_pgbouncer(pair) as pooler, database.connect(pooler.url) as db:
        await db.run("server.backend")
        pooler.point_at(pair.ports[pair.standby])

        async def refused():
            try:
                await db.run("server.backend")
            except Unavailable as error:
                return "read-only" in error.detail

        await eventually(refused)
        pooler.point_at(pair.ports[pair.primary])
        await retry_unavailable(db, "server.backend")


@pytest.mark.slow
async def test_a_connection_that_cannot_work_is_refused_as_postgres_url(pair, url, folder):
    stranger = Authority(folder / "other").file
    for wrong, why in [
        (url.replace(str(pair.certificate.ca), str(stranger)), "certificate verify failed"),
        (url.replace("ca.pem", "none.pem"), "does not exist"),
        (url.replace("verify-full", "disable"), "pg_hba.conf|SSL required"),
        (url.replace("verify-full", "yes"), "invalid sslmode"),
        (url.replace(pair.password, "wrong"), "authentication failed"),
    ]:
        with pytest.raises(BadSettings, match=f"postgres_url.*({why})"):
            await asyncio.wait_for(migrations.migrate_when_reachable(wrong), 20)


@pytest.mark.slow
async def test_doctor_knows_of_the_standby_and_verify_may_read_it(pair, folder, nats_url):
    await migrations.migrate(pair.url)
    _, findings = await longhaul(folder, "doctor", nats_url=nats_url, postgres_url=pair.url)
    assert "syncs every commit to a standby" in findings
    standby = f"{pair.url_at(pair.ports[pair.standby])}&target_session_attrs=any"
    status, output = await longhaul(folder, "verify", nats_url=nats_url, postgres_url=standby)
    assert status == 0, output
    local = f"{pair.url}&options=-csynchronous_commit%3Dlocal"
    _, findings = await longhaul(folder, "doctor", nats_url=nats_url, postgres_url=local)
    assert "a failover can lose an ack" in findings


async def test_statements_are_prepared_where_there_is_no_pooler(postgres_url):
    async with database.connect(postgres_url, connections=1) as db:
        for _ in range(10):
            await db.run("server.backend")
        async with db._pool.connection() as connection:
            cursor = await connection.execute("SELECT statement FROM pg_prepared_statements")
            assert await cursor.fetchall() == [("SELECT pg_backend_pid();",)]


async def test_what_the_url_sets_is_left_to_it(postgres_url):
    url = f"{postgres_url}?connect_timeout=30"
    async with await psycopg.AsyncConnection.connect(url, **database.options(url)) as connection:
        given = connection.info.get_parameters()
    assert (given["connect_timeout"], given["target_session_attrs"]) == ("30", "read-write")

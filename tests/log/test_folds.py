"""A session with no usable snapshot waits for its fold, and nobody else does."""

import psycopg

from longhaul import Client
from tests.installation import eventually
from tests.log.test_log import damage, sql
from tests.product import command

# Reading the first session's events waits for a lock that the test holds. It stands for a long log.
SLOW_LOG = """
    ALTER TABLE longhaul.events RENAME TO all_events;
    CREATE FUNCTION longhaul.held(frame bytea) RETURNS bytea LANGUAGE sql STABLE AS
        'SELECT frame FROM pg_advisory_xact_lock_shared(7)';
    CREATE VIEW longhaul.events AS SELECT session, seq, traceparent, frame FROM longhaul.all_events
    WHERE session <> 1 OR longhaul.held(frame) IS NOT NULL;
    UPDATE longhaul.sessions SET snapshot = NULL WHERE id = 1
"""
WAITING = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND objid = 7 AND NOT granted"


async def test_others_are_served_while_a_log_is_folded_and_its_commands_keep_their_order(
    installation, product, postgres_url, nats_url
):
    await installation.start("binder", "journal", "payloads")
    await product.bind()
    await product.send(command("first"))
    names = [f"c{n}" for n in range(20)]
    with psycopg.connect(postgres_url) as holder:
        holder.execute("SELECT pg_advisory_xact_lock(7)")
        sql(postgres_url, SLOW_LOG)
        for name in names[:10]:
            await product.publish(command(name))
        await eventually(lambda: sql(postgres_url, WAITING))
        for name in names[10:]:
            await product.publish(command(name))
        worker = await installation.start("runtime", slots=1)
        async with Client(nats_url) as client:
            other = await client.open(agent="scripted")
            assert (await (await other.prompt("served")).result()).text == "served"
        await worker.stop()
        assert product.answers["s"].empty()
    received = await product.logged("supervisor.command.received", 1 + len(names))
    assert [each["commandId"] for each in received] == ["first", *names]
    assert await damage(postgres_url) == []

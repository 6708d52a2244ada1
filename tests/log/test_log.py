import asyncio
import json
import re

import psycopg
import pytest
from psycopg._queries import MAX_CACHED_STATEMENT_LENGTH, MAX_CACHED_STATEMENT_PARAMS

from longhaul.log import database
from longhaul.log.admin import verify
from tests.product import command, payloads


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as db:
        cursor = db.execute(statement)
        return cursor.fetchall() if cursor.description else None


def edit(table, column, old, new):
    text = f"replace(encode({column}, 'escape'), '{old}', '{new}')"
    return f"UPDATE longhaul.{table} SET {column} = {text}::bytea"


async def damage(url):
    async with database.connect(url) as db:
        return [each async for finding in verify.verify(db, None) for each in finding.damage]


@pytest.fixture
async def session(installation, product):
    services = await installation.start("binder", "journal")
    await product.bind()
    for name in "abc":
        await product.send(command(name))
    return services


def test_the_append_statement_is_small_enough_for_psycopg_to_parse_it_only_once():
    append = database.statement("append.append")
    assert len(append) <= MAX_CACHED_STATEMENT_LENGTH
    assert len(set(re.findall(rb"%\(\w+\)", append))) <= MAX_CACHED_STATEMENT_PARAMS


async def test_many_writers_make_one_history_which_the_stream_has_in_order(installation, product):
    await installation.start("journal")
    for _ in range(3):
        await installation.start("binder")
    await product.bind()
    await asyncio.gather(*(product.publish(command(f"c{n}")) for n in range(200)))
    for _ in range(200):
        await product.answer()
    log = await product.log()
    assert [each["seq"] for each in log] == list(range(1, 203))
    assert [json.loads(each.data) for each in await product.stream(202)] == log


async def test_the_sweep_publishes_what_a_crashed_writer_left(
    session, installation, product, postgres_url
):
    log = await product.log()
    await session.stop()
    await product.nats.jetstream().delete_stream("LONGHAUL_default_EVENT")
    sql(postgres_url, "UPDATE longhaul.sessions SET published = 0, updated_at = '2020-01-01'")
    await installation.start("journal")
    assert [json.loads(each.data) for each in await product.stream(len(log))] == log


async def test_lost_streams_come_back_and_dedupe_does_not_depend_on_them(session, product):
    jetstream = product.nats.jetstream()
    for stream in await jetstream.streams_info():
        await jetstream.delete_stream(stream.config.name)
    async with asyncio.timeout(30):
        while product.answers["s"].empty():
            await product.nats.publish("longhaul.default.cmd.s", json.dumps(command("a")).encode())
            await asyncio.sleep(0.1)
    assert len(payloads(await product.log(), "supervisor.command.received")) == 3


@pytest.mark.parametrize("snapshot", ["NULL", "'0:{}'", "'1:{'"])
async def test_a_snapshot_that_cannot_be_used_is_folded_again(
    session, product, postgres_url, snapshot
):
    sql(postgres_url, f"UPDATE longhaul.sessions SET snapshot = {snapshot}")
    cancel = command("d", {"type": "session.cancel-prompt", "commandId": "b"})
    assert (await product.send(cancel))["status"] == "received"
    assert await damage(postgres_url) == []


async def test_a_session_that_postgres_refuses_fails_alone(session, product, postgres_url):
    await product.bind("good")
    sql(postgres_url, "INSERT INTO longhaul.events VALUES (1, 6, NULL, 'in the way')")
    await asyncio.gather(*(product.publish(command("d"), each) for each in ("good", "s", "good")))
    assert (await product.answer())["errorCode"] == "longhaul.internal-error"
    assert (await product.answer("good"))["status"] == "received"


async def test_postgres_refuses_to_change_an_event(session, postgres_url):
    with pytest.raises(psycopg.Error, match="never change"):
        sql(postgres_url, "UPDATE longhaul.events SET frame = ''")


@pytest.mark.parametrize(
    ("harm", "finding"),
    [
        ("DELETE FROM longhaul.events WHERE seq = 3", "event 3 is missing"),
        ("DELETE FROM longhaul.events WHERE seq = 5", "event 5 is missing"),
        ("UPDATE longhaul.events SET frame = '{' WHERE seq = 2", "event 2 cannot be read"),
        (
            edit("events", "frame", "hello", "jello"),
            "an event has changed",
        ),
        (
            edit("sessions", "snapshot", '"turns":0', '"turns":1'),
            "its snapshot",
        ),
        ("UPDATE longhaul.sessions SET state = 'idle'", "its listed state"),
    ],
)
async def test_verify_finds_damage(session, postgres_url, harm, finding):
    assert await damage(postgres_url) == []
    sql(postgres_url, f"ALTER TABLE longhaul.events DISABLE TRIGGER USER; {harm}")
    [found] = await damage(postgres_url)
    assert found.startswith(finding)

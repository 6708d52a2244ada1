"""What a long log and a large installation cost: replay, and a command's latency."""

import asyncio
import json
import tempfile
import time
from pathlib import Path

import nats
import psycopg
from pydantic_core import from_json

from longhaul import Client
from longhaul.stack.local import run_stack
from tests.bench import ours, work
from tests.bench.figures import Figure, ratio

EVENTS = 100_000
SESSIONS = 1_000_000

# Copies a sleeping session, with its events and commands, under new ids.
_COPY = """
WITH made AS (
    INSERT INTO longhaul.sessions
        (tenant, token, version, head, digest, published, snapshot, state, pool)
    SELECT tenant, md5(n::text), version, head, digest, head, snapshot, state, pool
    FROM longhaul.sessions, generate_series(%(first)s::int, %(last)s::int) n WHERE id = %(id)s
    RETURNING id
), logged AS (
    INSERT INTO longhaul.events (session, seq, frame)
    SELECT made.id, seq, frame FROM made, longhaul.events WHERE session = %(id)s
)
INSERT INTO longhaul.commands (session, id_hash, body_hash, ack, arrived_at)
SELECT made.id, id_hash, body_hash, ack, arrived_at
FROM made, longhaul.commands WHERE session = %(id)s
"""
_COPIES_AT_ONCE = 50_000
_WINDOW_EVENTS, _WINDOWS_AT_ONCE = 400, 4


async def _lengthen(session):
    turn = await session.prompt(json.dumps([{"say": work.TEXT, "times": EVENTS}]))
    assert (await turn.result()).status == "completed"


async def _read_in_windows(connection, head):
    """With plain nats-py, parsing each event, and with several requests under way."""
    starts, seqs = iter(range(0, head, _WINDOW_EVENTS)), set()

    async def read():
        for after in starts:
            request = json.dumps({"after": after, "limit": _WINDOW_EVENTS}).encode()
            page = await connection.request("longhaul.default.replay.s", request, timeout=10)
            seqs.update(each["seq"] for each in from_json(page.data)["events"])

    await asyncio.gather(*(read() for _ in range(_WINDOWS_AT_ONCE)))
    return len(seqs)


async def _read_by_client(session):
    return sum([1 async for _ in session.history()])


async def replay(stack, rounds):
    async def rate(reading):
        started = time.perf_counter()
        assert await reading == head
        return head / (time.perf_counter() - started)

    plain, typed = [], []
    url = stack.address.nats_url
    async with Client(url) as client, await nats.connect(url) as connection:
        await _lengthen(session := await client.open("s", agent="scripted"))
        head = (await session.summary()).head
        for _ in range(rounds):
            plain.append(await rate(_read_in_windows(connection, head)))
            typed.append(await rate(_read_by_client(session)))
    return [
        Figure("replay to one reader, events a second", plain, at_least=100_000),
        Figure("  by the Python client, a page at a time", typed),
    ]


async def _crowd(address):
    async with Client(address.nats_url) as client:
        await (await client.open("original", agent="scripted")).stop()
    with psycopg.connect(address.postgres_url, autocommit=True) as db:
        [(row,)] = db.execute("SELECT id FROM longhaul.sessions WHERE token = 'original'")
        for first in range(0, SESSIONS, _COPIES_AT_ONCE):
            values = {"id": row, "first": first, "last": first + _COPIES_AT_ONCE - 1}
            await asyncio.to_thread(db.execute, _COPY, values)
        # Or Postgres would be doing these in the middle of the measurement.
        for statement in "VACUUM ANALYZE", "CHECKPOINT":
            await asyncio.to_thread(db.execute, statement)


async def scale(stack, rounds):
    """The empty log is another stack's, so that the three can take turns."""
    with tempfile.TemporaryDirectory(prefix="longhaul-bench-") as data:
        async with (
            run_stack(Path(data), workers=1, env={}) as other,
            ours.start(other.address) as empty,
            ours.start(stack.address) as crowded,
            ours.start(stack.address) as long,
            Client(stack.address.nats_url) as client,
        ):
            await _lengthen(await client.attach(*await long.sessions(1)))
            await _crowd(stack.address)
            times = {each: [] for each in (empty, crowded, long)}
            for _ in range(rounds):
                for contender, own in times.items():
                    own.append(await work.idle_ack_ms(contender))
    return [
        Figure("publish to ack, p50, on an empty log", times[empty], "ms"),
        Figure("  among 1,000,000 sessions", times[crowded], "ms"),
        ratio("    over the empty log", times[crowded], times[empty], at_most=1.2),
        Figure("  and with 100,000 events in its own", times[long], "ms"),
        ratio("    over the empty log", times[long], times[empty], at_most=1.2),
    ]

"""The bare path: the same bytes through Postgres and JetStream in one process, with no logic."""

import asyncio
import contextlib
import itertools
import json

import nats
import psycopg

from longhaul_contracts import events
from longhaul_contracts.envelope import encode_body, encode_durable
from tests.bench.on_nats import Sender, reading
from tests.bench.work import TEXT

_COPY_ROWS = 500
_STREAM_BYTES = 256 * 2**20
_MESSAGE = events.MessageCompleted(turn_id="t1", message_id="m1", text=TEXT)
_FRAME = encode_durable(1, "2026-01-01T00:00:00.000Z", encode_body(_MESSAGE))


class Bare:
    def __init__(self, connection, db, sender):
        self._nats, self._jetstream, self._db = connection, connection.jetstream(), db
        self._sender = sender
        self._seqs = itertools.count(1)

    async def events(self, sessions, each):
        all_read = await reading(self._nats, "bare.event.>", _MESSAGE.type, sessions * each)

        async def work():
            seqs = itertools.islice(self._seqs, sessions * each)
            while batch := list(itertools.islice(seqs, _COPY_ROWS)):
                await self._append(batch, sessions)
            await all_read()

        return work

    events_of_new_sessions = events

    async def _append(self, seqs, sessions):
        async with self._db.cursor().copy("COPY bare FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(["int8", "int8", "bytea"])
            for seq in seqs:
                await copy.write_row((seq % sessions, seq, _FRAME))
        acks = [
            await self._jetstream.publish_async(
                f"bare.event.{seq % sessions}", _FRAME, headers={"Nats-Msg-Id": str(seq)}
            )
            for seq in seqs
        ]
        await asyncio.gather(*acks)

    async def inboxes(self, sessions, each):
        return self._sender.send, self._nats.flush

    async def store(self, message):
        await self._db.execute(
            "INSERT INTO bare VALUES (0, %s, %b)", (next(self._seqs), message.data)
        )
        ack = {"commandId": json.loads(message.data)["commandId"], "status": "received"}
        await self._nats.publish("bare.ack.s", json.dumps(ack).encode())


@contextlib.asynccontextmanager
async def start(address):
    async with contextlib.AsyncExitStack() as stack:
        connection, product = [
            await stack.enter_async_context(await nats.connect(address.nats_url)) for _ in range(2)
        ]
        db = await psycopg.AsyncConnection.connect(address.postgres_url, autocommit=True)
        await stack.enter_async_context(db)
        await db.execute(
            "CREATE TABLE bare (session int8, seq int8, frame bytea, PRIMARY KEY (session, seq))"
        )
        stack.push_async_callback(db.execute, "DROP TABLE bare")
        jetstream = connection.jetstream()
        for name in "event", "cmd", "ack":
            subjects = [f"bare.{name}.>"]
            await jetstream.add_stream(
                name=f"bare-{name}", subjects=subjects, max_bytes=_STREAM_BYTES
            )
            stack.push_async_callback(jetstream.delete_stream, f"bare-{name}")
        bare = Bare(connection, db, await Sender(product, "bare").listening())
        await jetstream.subscribe("bare.cmd.>", cb=bare.store)
        yield bare

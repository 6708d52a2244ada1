"""The bare path: the same bytes through Postgres and JetStream in one process, with no logic."""

import asyncio
import contextlib
import itertools

import nats
import psycopg

COPY_ROWS = 500


class Bare:
    def __init__(self, connection, db):
        self.nats, self.jetstream, self.db = connection, connection.jetstream(), db
        self._seqs = itertools.count(1)

    @classmethod
    @contextlib.asynccontextmanager
    async def on(cls, address):
        async with (
            await nats.connect(address.nats_url) as connection,
            await psycopg.AsyncConnection.connect(address.postgres_url, autocommit=True) as db,
        ):
            await db.execute(
                "CREATE TABLE bare (session int8, seq int8, frame bytea, "
                "PRIMARY KEY (session, seq))"
            )
            for name in "event", "cmd", "ack":
                await connection.jetstream().add_stream(
                    name=f"bare-{name}", subjects=[f"bare.{name}.>"]
                )
            yield cls(connection, db)

    async def append(self, frame, sessions, events):
        for _ in range(events // COPY_ROWS):
            seqs = list(itertools.islice(self._seqs, COPY_ROWS))
            async with self.db.cursor().copy("COPY bare FROM STDIN (FORMAT BINARY)") as copy:
                copy.set_types(["int8", "int8", "bytea"])
                for seq in seqs:
                    await copy.write_row((seq % sessions, seq, frame))
            acks = [
                await self.jetstream.publish_async(
                    f"bare.event.{seq % sessions}", frame, headers={"Nats-Msg-Id": str(seq)}
                )
                for seq in seqs
            ]
            await asyncio.gather(*acks)

    async def serve_commands(self):
        async def store(message):
            await self.db.execute(
                "INSERT INTO bare VALUES (0, %s, %b)", (next(self._seqs), message.data)
            )
            await self.nats.publish("bare.ack.s", b'{"status":"received"}')

        await self.jetstream.subscribe("bare.cmd.>", cb=store)

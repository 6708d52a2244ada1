"""Durable events a second, and publish-to-ack latency."""

import asyncio
import contextlib
import json
import statistics
import time

import nats
from nats.js.api import DeliverPolicy

from longhaul import Client
from longhaul_contracts import events
from longhaul_contracts.envelope import encode_body, encode_durable
from tests.bench.bare import Bare
from tests.bench.figures import Figure, ratio
from tests.product import command, prompt

SESSIONS = 100
EVENTS = 50_000
TEXT = "x" * 1024
COMMANDS = 200
# Long enough for an echoed turn to end, so that each command finds the system idle.
PAUSE_SECONDS = 0.03
ROUND_SECONDS = 120


@contextlib.asynccontextmanager
async def reading(connection, subject):
    """Times the block, and then the wait until a JetStream subscriber has read every message."""
    seen, done, rate = set(), asyncio.Event(), []

    async def on_event(message):
        if b'"agent.message.completed"' in message.data:
            seen.add(message.headers["Nats-Msg-Id"])
            if len(seen) == EVENTS:
                done.set()

    subscription = await connection.jetstream().subscribe(
        subject, cb=on_event, ordered_consumer=True, deliver_policy=DeliverPolicy.NEW
    )
    started = time.perf_counter()
    async with asyncio.timeout(ROUND_SECONDS):
        yield rate
        await done.wait()
    rate.append(EVENTS / (time.perf_counter() - started))
    await subscription.unsubscribe()


async def throughput(stack, rounds):
    message = events.MessageCompleted(turn_id="t1", message_id="m1", text=TEXT)
    frame = encode_durable(1, "2026-01-01T00:00:00.000Z", encode_body(message))
    script = json.dumps([{"say": TEXT, "times": EVENTS // SESSIONS}])
    ours, theirs = [], []
    async with Bare.on(stack.address) as bare, Client(stack.address.nats_url) as client:
        sessions = [await client.open(agent="scripted") for _ in range(SESSIONS)]
        for _ in range(rounds):
            async with reading(bare.nats, "bare.event.>") as rate:
                await bare.append(frame, SESSIONS, EVENTS)
            theirs += rate
            async with reading(bare.nats, "longhaul.default.event.>") as rate:
                await asyncio.gather(*(each.prompt(script) for each in sessions))
            ours += rate
    return [
        Figure("durable events a second, 100 sessions", ours),
        Figure("  the bare path", theirs),
        ratio("  longhaul over the bare path", ours, theirs, at_least=0.3),
    ]


async def ack_ms(connection, prefix, name):
    acks, times = await connection.subscribe(f"{prefix}.ack.s"), []
    for number in range(COMMANDS):
        frame = json.dumps(command(f"{name}-{number}", prompt(TEXT))).encode()
        started = time.perf_counter()
        await connection.publish(f"{prefix}.cmd.s", frame)
        ack = await acks.next_msg(10)
        times.append(1000 * (time.perf_counter() - started))
        assert json.loads(ack.data)["status"] == "received"
        await asyncio.sleep(PAUSE_SECONDS)
    await acks.unsubscribe()
    return statistics.median(times)


async def latency(stack, rounds):
    url, ours, theirs = stack.address.nats_url, [], []
    async with (
        Bare.on(stack.address) as bare,
        Client(url) as client,
        await nats.connect(url) as sender,
    ):
        await client.open("s", agent="scripted")
        await bare.serve_commands()
        for number in range(rounds):
            theirs.append(await ack_ms(sender, "bare", number))
            ours.append(await ack_ms(sender, "longhaul.default", number))
    return [
        Figure("publish to ack, p50, idle", ours, "ms"),
        Figure("  the bare path", theirs, "ms"),
        ratio("  longhaul over the bare path", ours, theirs, at_most=5),
    ]

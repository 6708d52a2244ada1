"""One gateway, a thousand readers, and an event a second for each."""

import asyncio
import gc
import json
import os
import statistics
import sys
import time

import psutil

from longhaul import Client
from longhaul.client import tokens
from longhaul.settings import Settings
from longhaul_contracts import events
from tests.bench.figures import Figure
from tests.installation import eventually
from tests.log import writing
from tests.ports import free_ports

STREAMS = 1000
ROUND_SECONDS = 10
TICKS_A_SECOND = 50
EVENT = events.ProductEvent(name="product.bench", value="x" * 1024)


async def read(port, token, session, arrivals):
    """A bare socket, so that the readers take little of the machine. Gives one that is reading."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(
        f"GET /api/sessions/{session}/events HTTP/1.1\r\nHost: localhost\r\n"
        f"Authorization: Bearer {token}\r\n\r\n".encode()
    )
    assert b" 200 " in await reader.readline()
    await reader.readuntil(b"}\n\n")

    async def rest():
        try:
            while True:
                _, _, data = (await reader.readuntil(b"}\n\n")).partition(b"data: ")
                arrivals[session, json.loads(data)["seq"]] = time.monotonic()
        finally:
            writer.close()

    return asyncio.create_task(rest())


async def one_round(write, sessions, arrivals):
    """The p50 and p99 from the commit, and the p99 from before it."""
    arrivals.clear()
    start, asked, committed = time.monotonic(), {}, {}

    async def append(session):
        before = time.monotonic()
        key = session, (await write(EVENT, session=session)).head
        asked[key], committed[key] = before, time.monotonic()

    async with asyncio.TaskGroup() as tasks:
        for tick in range(ROUND_SECONDS * TICKS_A_SECOND):
            await asyncio.sleep(start + tick / TICKS_A_SECOND - time.monotonic())
            for session in sessions[tick % TICKS_A_SECOND :: TICKS_A_SECOND]:
                tasks.create_task(append(session))
    await eventually(lambda: len(arrivals) == STREAMS * ROUND_SECONDS)
    after_commit, in_all = (
        statistics.quantiles((1000 * (arrivals[key] - since[key]) for key in arrivals), n=100)
        for since in (committed, asked)
    )
    return after_commit[49], after_commit[98], in_all[98]


async def live_streams(stack, rounds):
    address, [port] = stack.address, free_ports(1)
    async with Client(address.nats_url) as client:
        token = await tokens.create(client, "bench", ["read"])
    ready = stack.servers.data / "gateway.ready"
    own = {
        "NATS_URL": address.nats_url,
        "GATEWAY__LISTEN": f"127.0.0.1:{port}",
        "READY_FILE": ready,
        "LOG_LEVEL": "warning",
    }
    env = {**os.environ, **{f"LONGHAUL_{name}": str(value) for name, value in own.items()}}
    gateway = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "longhaul", "serve", "gateway", env=env
    )
    sessions, arrivals, readers = [f"s{number}" for number in range(STREAMS)], {}, []
    settings = Settings(nats_url=address.nats_url, postgres_url=address.postgres_url)
    try:
        async with writing.writer(settings) as write:
            await asyncio.gather(*(write(writing.bound(each), session=each) for each in sessions))
            await eventually(ready.exists)
            readers += [await read(port, token, each, arrivals) for each in sessions]
            await one_round(write, sessions, arrivals)  # To warm up.
            gc.freeze()  # The readers' own pauses are not the gateway's.
            found = [await one_round(write, sessions, arrivals) for _ in range(rounds)]
            memory = psutil.Process(gateway.pid).memory_info().rss / 2**20
    finally:
        gc.unfreeze()
        for each in readers:
            each.cancel()
        gateway.terminate()
        await gateway.wait()
    medians, slowest, with_commit = zip(*found, strict=True)
    return [
        Figure("1,000 streams: commit to reader, p50", medians, "ms"),
        Figure("1,000 streams: commit to reader, p99", slowest, "ms", at_most=100),
        Figure("1,000 streams: with the commit, p99", with_commit, "ms"),
        Figure("1,000 streams: the gateway's memory", [memory], "MiB", at_most=250),
    ]

"""How long it takes to erase a session whose events are all still in NATS's stream."""

import asyncio
import json
import time

from longhaul import Client
from tests.bench import work
from tests.bench.figures import Figure

EVENTS = 10_000


async def erasure(stack, rounds):
    seconds = []
    async with Client(stack.address.nats_url) as client:
        for _ in range(rounds):
            session = await client.open(agent="scripted")
            turn = await session.prompt(json.dumps([{"say": work.TEXT, "times": EVENTS}]))
            assert (await turn.result()).status == "completed"
            started = time.perf_counter()
            await session.delete(force=True)
            while not (await session.deletion()).erased:
                await asyncio.sleep(0.02)
            seconds.append(time.perf_counter() - started)
    return [Figure("erasing a session of 10,000 events", seconds, "s", at_most=2)]

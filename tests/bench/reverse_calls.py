"""A reverse call's round trip: from the agent's call to its result, through a Python product."""

import asyncio
import itertools
import json
import statistics
import time

from longhaul import Client
from tests.bench.figures import Figure

CALLS = 200


async def round_trip(stack, rounds):
    client, arrivals, medians = Client(stack.address.nats_url), [], []

    @client.serves("x-bench.echo")
    async def echo(body: dict) -> dict:
        arrivals.append(time.perf_counter())
        return body

    # Each call starts when the last has returned, so the time between two arrivals is a whole
    # round trip. It includes the message in which the scripted agent says the result.
    script = json.dumps([{"rpc": "x-bench.echo", "body": {"text": "x" * 1024}, "times": CALLS}])
    async with client:
        session = await client.open(agent="scripted")
        for _ in range(rounds):
            arrivals.clear()
            turn = await session.prompt(script)
            while len(arrivals) < CALLS:
                await asyncio.sleep(0.2)
            assert json.loads((await turn.result()).text)["status"] == "ok"
            medians.append(1000 * statistics.median(b - a for a, b in itertools.pairwise(arrivals)))
    return [Figure("a reverse call's round trip, p50", medians, "ms", at_most=15)]

"""How long a takeover lasts, and what sleeping sessions cost."""

import asyncio
import time

import psutil

from longhaul import Client
from longhaul.scripted.model import serve_model
from longhaul_contracts import events
from tests.bench.figures import Figure
from tests.installation import eventually
from tests.runtime.sessions import ALLOW, first, play

SLEEPERS = 10_000
# Brings the services to their working size first, so that what is measured is what sleepers add.
WARM_UP = 500
AT_ONCE = 50


async def takeover(stack, rounds):
    seconds = []
    async with serve_model() as model, Client(stack.address.nats_url) as client:
        for _ in range(rounds):
            session = await client.open(
                agent={"provider": "claude", "env": model.env}, policy=ALLOW
            )
            turn = await play(
                session, {"shell": "echo a > f"}, {"shell": "sleep 600"}, {"say": "back"}
            )
            async for event in turn:
                if "sleep" in getattr(event.payload, "input", {}).get("command", ""):
                    break
            worker = stack.children[(await session.summary()).worker]
            killed = time.perf_counter()
            await worker.kill()
            assert (await first(turn, events.MessageCompleted)).text == "back"
            seconds.append(time.perf_counter() - killed)
            await worker.start()
    return [Figure("kill -9 to Claude Code's next message", seconds, "s", at_most=10)]


async def sleeping(stack, _rounds):
    """Half of the sessions are idle after a turn, and half wait on a permission."""
    services = [psutil.Process(stack.children[name].pid) for name in ("control", "worker-1")]
    async with Client(stack.address.nats_url) as client:

        async def put_to_sleep(numbers):
            for number in numbers:
                session = await client.open(agent="scripted")
                if number % 2:
                    await first(await play(session, {"shell": "true"}), events.InputRequested)
                else:
                    await (await session.prompt("hello")).result()

        async def all_asleep():
            return not any(each.sessions for each in await client.workers())

        async def mib_with(more):
            numbers = iter(range(more))
            await asyncio.gather(*(put_to_sleep(numbers) for _ in range(AT_ONCE)))
            await eventually(all_asleep)
            assert not services[1].children()
            return sum(each.memory_info().rss for each in services) / 2**20

        before = await mib_with(WARM_UP)
        after = await mib_with(SLEEPERS)
    return [
        Figure("memory added by 10,000 sleeping sessions", [after - before], "MiB", at_most=20),
        Figure("  control and one worker, before them", [before], "MiB"),
    ]

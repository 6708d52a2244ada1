"""What the services take of a machine: at rest, over a long run, and under too much load."""

import asyncio
import itertools
import json
import statistics
import time

import psutil
import psycopg

from longhaul import Client
from tests.bench import ours, work
from tests.bench.figures import Figure

SOAK_SECONDS = 20 * 60

_REST_SECONDS = 10
_SOAKING_SESSIONS = 8
# The first minutes fill the bounded caches, and are left out.
_WINDOW_SECONDS = 120
_OVERLOAD_SECONDS = 10


def _mib(process):
    return process.memory_info().rss / 2**20


def _own_mib(process):
    """Without the pages of files, which the kernel may drop at any time, and so hide a leak."""
    memory = process.memory_info()
    return (memory.rss - memory.shared) / 2**20


def _services(stack):
    return {name: psutil.Process(stack.children[name].pid) for name in ("control", "worker-1")}


async def _sample(services, samples, seconds, mib=_mib):
    while True:
        for name, process in services.items():
            samples.setdefault(name, []).append(mib(process))
        await asyncio.sleep(seconds)


async def idle(stack, rounds):
    """After a turn, with a worker that renews its lease and asks for work."""
    control, shares = _services(stack)["control"], []
    async with Client(stack.address.nats_url) as client:
        await (await (await client.open(agent="scripted")).prompt("hello")).result()
    await asyncio.sleep(_REST_SECONDS)
    for _ in range(rounds):
        control.cpu_percent()
        await asyncio.sleep(_REST_SECONDS)
        shares.append(control.cpu_percent())
    return [
        Figure("idle control services: memory", [_mib(control)], "MiB", at_most=135),
        Figure("  share of a core", shares, "%", at_most=1),
    ]


async def soak(stack, _rounds):
    """One new session after another, each with messages, a permission and both kinds of call."""
    client, ended, samples = Client(stack.address.nats_url), itertools.count(), {}
    steps = [
        {"say": work.TEXT, "times": 20},
        {"shell": "echo a > f"},
        {"rpc": "x-bench.echo", "body": {}},
    ]

    @client.serves("x-bench.echo")
    async def echo(body: dict) -> dict:
        return body

    async def one_after_another(until):
        while time.monotonic() < until:
            session = await client.open(agent="scripted")
            async for event in (turn := await session.prompt(json.dumps(steps))):
                if event.type == "agent.user-input.requested":
                    await session.answer(event.payload.request_id, "allow")
            assert (await turn.result()).status == "completed"
            next(ended)

    async with client, asyncio.TaskGroup() as tasks:
        sampling = tasks.create_task(_sample(_services(stack), samples, 1, _own_mib))
        until = time.monotonic() + SOAK_SECONDS
        await asyncio.gather(*(one_after_another(until) for _ in range(_SOAKING_SESSIONS)))
        sampling.cancel()
    figures = [Figure("a soak of 20 minutes: sessions", [next(ended)])]
    for name, mib in samples.items():
        early = statistics.median(mib[_WINDOW_SECONDS : 2 * _WINDOW_SECONDS])
        late = statistics.median(mib[-_WINDOW_SECONDS:])
        figures.append(Figure(f"  {name}, minutes 3 and 4", [early], "MiB"))
        figures.append(Figure("    the last two over those", [late / early], "x", 0.95, 1.05))
    return figures


async def overload(stack, _rounds):
    """Twice, the second time for twice as long: memory that is bounded reaches the same height."""
    async with ours.start(stack.address) as longhaul:
        peak, heights, sent = await work.peak(longhaul), [], 0
        calm = statistics.median(await work.paced_acks_ms(longhaul, peak / 2))
        before = _count_turns(stack)
        for seconds in _OVERLOAD_SECONDS / 2, _OVERLOAD_SECONDS:
            samples = {}
            async with asyncio.TaskGroup() as tasks:
                sampling = tasks.create_task(_sample(_services(stack), samples, 0.2))
                acks = await work.paced_acks_ms(longhaul, 10 * peak, seconds)
                sampling.cancel()
            heights.append(sum(map(max, samples.values())))
            sent += len(acks)
    kept = (_count_turns(stack) - before) / sent
    return [
        Figure("ten times the peak: commands offered a second", [10 * peak]),
        Figure("  publish to ack, p50", [statistics.median(acks)], "ms"),
        Figure("    at half of the peak", [calm], "ms"),
        Figure("  turns completed, over prompts sent", [kept], "x", at_least=1, at_most=1),
        Figure("  most memory of control and worker, in 5 s", heights[:1], "MiB"),
        Figure("    in 10 s, over that", [heights[1] / heights[0]], "x", at_most=1.1),
    ]


def _count_turns(stack):
    with psycopg.connect(stack.address.postgres_url) as db:
        return db.execute(
            "SELECT count(*) FROM longhaul.events "
            "WHERE longhaul.type_of(frame) = 'agent.turn.completed'"
        ).fetchone()[0]

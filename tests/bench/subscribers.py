"""What FastStream adds to a request: one trivial handler, on a router and on plain nats-py."""

import asyncio
import time

from longhaul.bus import connection, threaded
from longhaul.bus.router import Router
from longhaul.settings import Settings
from longhaul_contracts.model import Model
from tests.bench.figures import Figure, ratio

_PLAIN, _ROUTED = "longhaul._worker.bench.plain", "longhaul._worker.bench.routed"
_CALLERS = 16
_REQUESTS_EACH = 200


class Echo(Model):
    text: str


async def echo(request: Echo):
    return request


async def plain_echo(message):
    return await echo(Echo.model_validate_json(message.data, extra="ignore"))


async def microseconds(callers, subject):
    """The CPU time of the service's thread, for each request. The callers have their own."""

    async def call():
        for _ in range(_REQUESTS_EACH):
            reply = await callers.bus.nats.request(subject, b'{"text":"Hello"}', timeout=30)
            assert reply.data == b'{"text":"Hello"}'

    start = time.thread_time()
    await asyncio.gather(*(callers.run(call()) for _ in range(_CALLERS)))
    return 1e6 * (time.thread_time() - start) / (_CALLERS * _REQUESTS_EACH)


async def subscribers(stack, rounds):
    settings, plain, routed = Settings(nats_url=stack.address.nats_url), [], []
    async with (
        connection.connect(settings, "service") as bus,
        threaded.connect(settings, "callers") as callers,
    ):
        await bus.serve(_PLAIN, plain_echo, queue="bench", at_once=_CALLERS)
        router = Router("bench")
        router.add(_ROUTED, echo, at_once=_CALLERS)
        await router.start(bus)
        await bus.round_trip()
        for _ in range(rounds):
            plain.append(await microseconds(callers, _PLAIN))
            routed.append(await microseconds(callers, _ROUTED))
    return [
        Figure("a request's CPU time: on nats-py", plain, "µs"),
        Figure("  through FastStream", routed, "µs"),
        ratio("  FastStream over nats-py", routed, plain),
    ]

"""Keeps a connection to NATS on its own thread, so that a busy main loop cannot delay it."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

from longhaul.bus import connection
from longhaul.bus.connection import Bus
from longhaul.settings import Settings

T = TypeVar("T")

_CANCEL_AGAIN_SECONDS = 0.1


@dataclass(frozen=True)
class ThreadedBus:
    # Only for what `run` is given.
    bus: Bus
    loop: asyncio.AbstractEventLoop

    async def run(self, call: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call, self.loop))


@contextlib.asynccontextmanager
async def connect(settings: Settings, name: str) -> AsyncIterator[ThreadedBus]:
    loop, connected, ended = asyncio.new_event_loop(), Future[Bus](), Future[None]()
    stop = asyncio.Event()

    async def hold() -> None:
        try:
            async with connection.connect(settings, name) as bus:
                connected.set_result(bus)
                await asyncio.Future()
        except Exception as error:
            if not connected.done():
                connected.set_exception(error)

    async def until_stopped() -> None:
        holding = asyncio.create_task(hold())
        await stop.wait()
        while holding.cancel():  # nats-py can drop a cancellation.
            await asyncio.wait(
                [holding], timeout=_CANCEL_AGAIN_SECONDS if not connected.done() else None
            )

    def run() -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(until_stopped())
        finally:
            ended.set_result(None)

    for each in (connected, ended):  # So that a waiter's cancellation leaves them alone.
        each.set_running_or_notify_cancel()
    threading.Thread(target=run, name=name, daemon=True).start()
    try:
        yield ThreadedBus(await asyncio.wrap_future(connected), loop)
    finally:
        loop.call_soon_threadsafe(stop.set)
        await asyncio.wrap_future(ended)

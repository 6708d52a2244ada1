"""Hands a subject's messages to a handler, a bounded number at once."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from typing import Any, Self

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

Handle = Callable[[Msg], Coroutine[Any, Any, None]]


class Subscriber:
    """Starts a task for each message, in order, and at most `at_once` of them."""

    _subscription: Subscription

    def __init__(self, handle: Handle, at_once: int, grace_seconds: float) -> None:
        self._handle = handle
        self._room = asyncio.Semaphore(at_once)
        self._grace_seconds = grace_seconds
        self._stopped = False
        self._running: set[asyncio.Task[None]] = set()

    async def start(self, client: Client, subject: str, queue: str) -> Self:
        # nats-py holds what waits for room, and drops what exceeds 128 MiB or 524,288 messages.
        self._subscription = await client.subscribe(subject, queue=queue, cb=self._take)
        return self

    async def stop(self) -> None:
        """Takes no more messages, and gives those in hand or on their way a while to finish.

        One that is dropped goes to another replica only when its sender or JetStream tires of it.
        """
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._grace_seconds):
                    with contextlib.suppress(nats.errors.Error):  # Then none is on its way.
                        await self._subscription.drain()  # type: ignore[no-untyped-call]
                    if self._running:
                        await asyncio.wait(self._running)
        finally:
            self._stopped = True
            for task in self._running:
                task.cancel()

    async def _take(self, message: Msg) -> None:
        await self._room.acquire()
        if self._stopped:
            self._room.release()
            return
        task = asyncio.create_task(self._handle(message))
        self._running.add(task)
        task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._running.remove(task)
        self._room.release()

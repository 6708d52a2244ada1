"""A subscriber on nats-py alone, for the subjects that every command and event passes through."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Self

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

Handle = Callable[[Msg], Coroutine[Any, Any, None]]


class DirectSubscriber:
    """Starts a task for each message, in order, and at most `at_once` of them."""

    _subscription: Subscription

    def __init__(self, handle: Handle, at_once: int, grace_seconds: float) -> None:
        self._handle = handle
        self._room = asyncio.Semaphore(at_once)
        self._grace_seconds = grace_seconds
        self._running: set[asyncio.Task[None]] = set()

    async def start(self, client: Client, subject: str, queue: str) -> Self:
        self._subscription = await client.subscribe(subject, queue=queue, cb=self._take)
        return self

    async def stop(self) -> None:
        """Takes no more messages, and gives those in hand a while to finish."""
        try:
            await self._subscription.unsubscribe()
            if self._running:
                await asyncio.wait(self._running, timeout=self._grace_seconds)
        finally:
            for task in self._running:
                task.cancel()

    async def _take(self, message: Msg) -> None:
        await self._room.acquire()
        task = asyncio.create_task(self._handle(message))
        self._running.add(task)
        task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._running.remove(task)
        self._room.release()

"""Runs a handler for each of a subject's messages, with bounded concurrency and a graceful stop."""

import asyncio
import contextlib
import time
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

        One that is dropped goes to another replica only when its sender or JetStream retries.
        """
        deadline = time.monotonic() + self._grace_seconds
        # nats-py's flush can swallow a cancellation, so no timeout that works by one would hold.
        draining = asyncio.create_task(self._drain())
        try:
            await asyncio.wait([draining], timeout=self._grace_seconds)
            if self._running:
                await asyncio.wait(self._running, timeout=max(0, deadline - time.monotonic()))
        finally:
            draining.cancel()
            self._stopped = True
            for task in self._running:
                task.cancel()

    async def _drain(self) -> None:
        with contextlib.suppress(nats.errors.Error):  # Then none is on its way.
            await self._subscription.drain()  # type: ignore[no-untyped-call]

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

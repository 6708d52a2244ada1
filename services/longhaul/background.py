"""Runs a service's endless loops for as long as a block lasts."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine
from typing import Any

Loop = Coroutine[Any, Any, None]

_CANCEL_AGAIN_SECONDS = 0.1


@contextlib.asynccontextmanager
async def running(*loops: Loop) -> AsyncIterator[None]:
    """Leaving the block cancels the loops. If one fails, it cancels the block and the others."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(each) for each in loops]
        try:
            yield
        finally:
            # Until it sticks: on Python 3.11, nats-py and psycopg's pool can drop a cancellation.
            while left := [task for task in tasks if task.cancel()]:
                await asyncio.wait(left, timeout=_CANCEL_AGAIN_SECONDS)

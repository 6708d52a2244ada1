"""Timeouts that leave out the time for which a session's commands were frozen."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from contextvars import ContextVar

from longhaul.runtime.sandboxes.local import Deadline

_LOOK_SECONDS = 0.05

# That of the session for which the task works.
current: ContextVar[Deadline] = ContextVar("deadline")


def frozen_seconds() -> float:
    """For how long in all the task's session has been frozen on this worker."""
    deadline = current.get(None)
    return deadline.frozen_seconds if deadline else 0


@contextlib.asynccontextmanager
async def timeout(seconds: float | None) -> AsyncIterator[None]:
    """Like `asyncio.timeout`, for a wait on an agent or on any other command of a sandbox."""
    if seconds is None:
        yield
        return
    loop = asyncio.get_running_loop()
    due = loop.time() - frozen_seconds() + seconds

    timer: asyncio.TimerHandle

    def look() -> None:
        nonlocal timer
        if (left := due + frozen_seconds() - loop.time()) > 0:
            timer = loop.call_later(max(left, _LOOK_SECONDS), look)
        else:
            limit.reschedule(loop.time())

    async with asyncio.timeout(None) as limit:
        timer = loop.call_later(seconds, look)
        try:
            yield
        finally:
            timer.cancel()

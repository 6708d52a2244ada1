"""Keeps a session's frames in order while a bootstrap among them waits on hooks and Postgres."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator

from longhaul_contracts.subjects import SessionKey

Wait = Callable[[], Awaitable[None]]


class FrameOrder:
    def __init__(self) -> None:
        self._last: dict[SessionKey, asyncio.Event] = {}

    @contextlib.contextmanager
    def place(self, key: SessionKey) -> Iterator[Wait]:
        """Gives a function that waits until the session's previous frame has left its block."""
        ahead, done = self._last.get(key), asyncio.Event()
        self._last[key] = done

        async def wait() -> None:
            if ahead:
                await ahead.wait()

        try:
            yield wait
        finally:
            done.set()
            if self._last.get(key) is done:
                del self._last[key]

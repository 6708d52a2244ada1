"""Runs blocking work off the event loop, and stops it when its caller is cancelled."""

import asyncio
import contextlib
import subprocess
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class Job:
    """Made on the event loop, and used by the work's thread."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._stopped = False
        self._process: subprocess.Popen[bytes] | None = None
        self._started: set[Future[Any]] = set()

    def check(self) -> None:
        if self._stopped:
            raise asyncio.CancelledError

    def own(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process
        self.check()

    def start(self, call: Coroutine[Any, Any, T]) -> Future[T]:
        """On the event loop, for no longer than the job lasts."""
        future = asyncio.run_coroutine_threadsafe(call, self._loop)
        self._started.add(future)
        future.add_done_callback(self._started.discard)
        if self._stopped:
            future.cancel()
        return future

    def wait(self, call: Coroutine[Any, Any, T]) -> T:
        return self.start(call).result()

    def stop(self) -> None:
        self._stopped = True
        for future in self._started.copy():
            future.cancel()
        if self._process:
            self._process.kill()


async def in_thread(work: Callable[[Job], T]) -> T:
    """Returns or raises only once the work has ended, so nothing writes behind the caller."""
    # A thread of its own: a few long saves would otherwise fill the loop's shared pool.
    job, pool = Job(), ThreadPoolExecutor(1, "checkpoint")
    future = asyncio.get_running_loop().run_in_executor(pool, work, job)
    pool.shutdown(wait=False)
    try:
        await asyncio.wait([future])
        return future.result()
    finally:
        job.stop()
        cancelled = None
        while not future.done():
            try:
                await asyncio.wait([future])
            except asyncio.CancelledError as again:
                cancelled = again
        with contextlib.suppress(asyncio.CancelledError):
            future.exception()
        if cancelled:
            raise cancelled

"""Runs blocking work off the event loop, and stops it when its caller is cancelled."""

import asyncio
import contextlib
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from longhaul.checkpoints.errors import CheckpointError

T = TypeVar("T")
_JOB_SECONDS = 1800


class Job:
    def __init__(self) -> None:
        self._stopped = False
        self._process: subprocess.Popen[bytes] | None = None

    def check(self) -> None:
        if self._stopped:
            raise asyncio.CancelledError

    def own(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process
        self.check()

    def stop(self) -> None:
        self._stopped = True
        if self._process:
            self._process.kill()


async def in_thread(work: Callable[[Job], T]) -> T:
    """Returns or raises only once the work has ended, so nothing writes behind the caller."""
    # A thread of its own: a few long saves would otherwise fill the loop's shared pool.
    job, pool = Job(), ThreadPoolExecutor(1, "checkpoint")
    future = asyncio.get_running_loop().run_in_executor(pool, work, job)
    pool.shutdown(wait=False)
    try:
        await asyncio.wait([future], timeout=_JOB_SECONDS)
        if not future.done():
            raise CheckpointError(f"A checkpoint took over {_JOB_SECONDS} s. Check the disk.")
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

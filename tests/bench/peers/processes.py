"""Runs a peer's server and workers beside the benchmark, on loopback."""

import asyncio
import contextlib
import os
import signal
import sys
from pathlib import Path

from longhaul.stack import launch

# Every peer gets a process of its own code for each core.
WORKERS = min(os.cpu_count(), 8)

_ROOT = Path(__file__).parents[3]
_START_SECONDS = 120


@contextlib.asynccontextmanager
async def running(argv, folder, **env):
    """It ends with this process at the latest. Its output goes to `output.log` in the folder."""
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "PYTHONPATH": str(_ROOT), **env}
    argv = [sys.executable, launch.__file__, os.getpid(), signal.SIGTERM.value, "-", *argv]
    with (folder / "output.log").open("ab") as log:
        process = await asyncio.create_subprocess_exec(
            *map(str, argv), cwd=folder, env=env, stdout=log, stderr=log, start_new_session=True
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


def python(module, *arguments):
    return [sys.executable, "-m", module, *arguments]


async def once_up(attempt, errors):
    async with asyncio.timeout(_START_SECONDS):
        while True:
            with contextlib.suppress(errors):
                return await attempt()
            await asyncio.sleep(0.2)

"""How long the command line takes to answer, and a stack to be ready."""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.bench.figures import Figure

_LONGHAUL = Path(sys.executable).with_name("longhaul")
# As installed, with its bytecode kept.
_ENV = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


def _until_first_line(*arguments):
    started = time.perf_counter()
    with subprocess.Popen([_LONGHAUL, *arguments], stdout=subprocess.PIPE, env=_ENV) as process:
        assert process.stdout.readline()
        if arguments[0] == "--help":
            process.communicate()
        seconds = time.perf_counter() - started
        process.terminate()
    return seconds


async def starting(_stack, rounds):
    """The first run of each warms it, and is left out."""

    def timed(times, *arguments):
        return [_until_first_line(*arguments) for _ in range(times + 1)][1:]

    helps = await asyncio.to_thread(timed, 4 * rounds, "--help")
    with tempfile.TemporaryDirectory(prefix="longhaul-bench-") as data:
        ups = await asyncio.to_thread(timed, rounds, "up", "--data", data, "--json")
    return [
        Figure("longhaul --help", [1000 * each for each in helps], "ms", at_most=150),
        Figure("longhaul up, warm, to ready", ups, "s", at_most=3),
    ]

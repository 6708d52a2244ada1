"""Waiting on conditions, and a supervisor in a process of its own for tests to kill."""

import asyncio
import json
import subprocess
import sys

import psutil
import pytest

SUPERVISOR = """
import asyncio, json, pathlib, sys
from longhaul.stack.servers import run_servers

async def main():
    async with run_servers(pathlib.Path(sys.argv[1])) as s:
        print(json.dumps([s.postgres_url, s.nats.pid, s.postgres.pid]), flush=True)
        await asyncio.Event().wait()

asyncio.run(main())
"""


@pytest.fixture
def until():
    async def until(condition):
        async with asyncio.timeout(30):
            while not condition():
                await asyncio.sleep(0.01)

    return until


@pytest.fixture
def alive():
    def alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return alive


@pytest.fixture
def supervise():
    started = []

    def supervise(data, *wrapper):
        argv = [*wrapper, sys.executable, "-c", SUPERVISOR, data]
        started.append(process := subprocess.Popen(argv, stdout=subprocess.PIPE))
        return process, *json.loads(process.stdout.readline())

    yield supervise
    for process in started:
        process.kill()
        process.communicate()

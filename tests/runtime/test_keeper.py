import asyncio
import os
import time
from pathlib import Path

import psutil
import pytest

from longhaul.runtime.sandboxes.local import Deadline, LocalSandbox
from tests.installation import eventually

# A grandchild that leaves its session and its parent, as a daemon does.
DAEMON = ["sh", "-c", "(setsid sh -c 'echo $$; exec sleep 600' &); sleep 600"]


def sandbox(deadline):
    return LocalSandbox({"PATH": os.environ["PATH"]}, deadline)


async def test_leaving_kills_even_a_daemon(tmp_path):
    async with sandbox(Deadline(time.monotonic() + 600)).start(DAEMON, tmp_path) as process:
        daemon = int(await process.stdout.readline())
        assert psutil.pid_exists(daemon)
    assert not psutil.pid_exists(daemon)


async def test_a_deadline_that_passes_kills_the_tree_with_no_help_from_the_worker(tmp_path):
    deadline = Deadline(time.monotonic() + 600)
    async with sandbox(deadline).start(DAEMON, tmp_path) as process:
        daemon = int(await process.stdout.readline())
        deadline.move(time.monotonic() + 0.05)
        await eventually(lambda: not psutil.pid_exists(daemon))
        assert await process.wait() == 137


async def test_the_commands_status_and_a_missing_program_show(tmp_path):
    async def status(*argv):
        async with sandbox(Deadline(time.monotonic() + 600)).start(argv, tmp_path) as process:
            return await process.wait()

    assert await asyncio.gather(status("sh", "-c", "exit 3"), status("no-such-program")) == [3, 127]


async def test_nothing_starts_once_the_deadline_has_passed(tmp_path):
    # A keeper that tried to start this would report it missing, with 127.
    async with sandbox(Deadline(time.monotonic())).start(["no-such-program"], tmp_path) as process:
        assert await process.wait() == 137


async def test_input_for_a_command_that_has_exited_is_dropped(tmp_path):
    async with sandbox(Deadline(time.monotonic() + 600)).start(["true"], tmp_path) as process:
        await process.wait()
        for _ in range(2):
            process.stdin.write(b"late")
            with pytest.raises(ConnectionError):
                await eventually(process.stdin.drain)
        process.stdin.writelines([b"later"])
        process.stdin.write_eof()


async def test_a_command_can_open_its_streams_by_name_and_none_is_left_open(tmp_path):
    argv, before = ["sh", "-c", "tee /dev/stderr < /dev/stdin > /dev/stdout"], open_pipes()
    async with sandbox(Deadline(time.monotonic() + 600)).start(argv, tmp_path) as process:
        process.stdin.write(b"hello\n")
        assert [await process.stdout.readline(), await process.stderr.readline()] == [
            b"hello\n"
        ] * 2
    await eventually(lambda: open_pipes() <= before)


def open_pipes():
    return sum(each.is_fifo() for each in Path("/dev/fd").iterdir())

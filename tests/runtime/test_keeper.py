import asyncio
import contextlib
import os
import sys
import time
from pathlib import Path

import psutil
import pytest

from longhaul.runtime.sandboxes.keeper import FROZEN_SECONDS
from longhaul.runtime.sandboxes.local import Deadline, LocalSandbox
from longhaul.runtime.system import timeouts as deadlines
from tests.installation import eventually
from tests.runtime.sandboxes.freezing import check_freezing, is_frozen

# A grandchild that leaves its session and its parent, as a daemon does.
DAEMON = ["sh", "-c", "(setsid sh -c 'echo $$; exec sleep 600' &); sleep 600"]


def sandbox(deadline):
    return LocalSandbox({"PATH": os.environ["PATH"]}, deadline)


async def test_leaving_kills_even_a_daemon(tmp_path):
    async with sandbox(Deadline(time.monotonic() + 600)).start(DAEMON, tmp_path) as process:
        daemon = int(await process.stdout.readline())
        assert psutil.pid_exists(daemon)
    assert not psutil.pid_exists(daemon)


async def test_a_deadline_freezes_the_tree_a_later_one_thaws_it_and_a_fence_kills_it(tmp_path):
    deadline = Deadline(time.monotonic() + 600)
    await check_freezing(sandbox(deadline), deadline, tmp_path)


async def test_a_tree_that_has_been_frozen_for_ten_minutes_is_killed_unasked(tmp_path):
    deadline = Deadline(time.monotonic() + 600)
    async with sandbox(deadline).start(DAEMON, tmp_path) as process:
        daemon = int(await process.stdout.readline())
        deadline.move(time.monotonic() - FROZEN_SECONDS + 0.3)
        assert await process.wait() == 137
        assert not psutil.pid_exists(daemon)


async def test_a_tree_that_does_not_stay_frozen_is_killed(tmp_path):
    deadline = Deadline(time.monotonic() + 600)
    async with sandbox(deadline).start(DAEMON, tmp_path) as process:
        daemon = psutil.Process(int(await process.stdout.readline()))
        deadline.move(time.monotonic())
        with contextlib.suppress(psutil.NoSuchProcess):
            await eventually(daemon.resume)
        assert await process.wait() == 137


async def test_threads_that_spawn_are_frozen_at_any_moment(tmp_path):
    spawning = """
import subprocess, threading
def spawn():
    while True:
        subprocess.run(["true"], start_new_session=True)
        print(flush=True)
threading.Thread(target=spawn).start()
spawn()
"""
    deadline = Deadline(time.monotonic() + 600)
    async with sandbox(deadline).start([sys.executable, "-Sc", spawning], tmp_path) as process:
        for _ in range(10):
            await process.stdout.readline()
            deadline.move(time.monotonic())
            await eventually(lambda: is_frozen(psutil.Process(process.pid)))
            deadline.move(time.monotonic() + 600)
            await eventually(lambda: not is_frozen(psutil.Process(process.pid)))
        assert process.returncode is None


async def test_the_commands_status_and_a_missing_program_show(tmp_path):
    async def status(*argv):
        async with sandbox(Deadline(time.monotonic() + 600)).start(argv, tmp_path) as process:
            return await process.wait()

    assert await asyncio.gather(status("sh", "-c", "exit 3"), status("no-such-program")) == [3, 127]


async def test_a_command_waits_to_start_and_its_timeout_waits_with_it(tmp_path):
    deadlines.current.set(deadline := Deadline(time.monotonic()))
    async with sandbox(deadline).start(["touch", "ran"], tmp_path) as process:
        with pytest.raises(TimeoutError):  # noqa: PT012
            async with deadlines.timeout(0.01):
                await asyncio.sleep(0.5)
                assert not (tmp_path / "ran").exists()
                deadline.move(time.monotonic() + 600)
                await asyncio.Future()
        assert deadline.frozen_seconds >= 0.4
        assert await process.wait() == 0


async def test_nothing_starts_after_a_fence(tmp_path):
    (deadline := Deadline(time.monotonic() + 600)).end()
    deadline.move(time.monotonic() + 600)
    # A keeper that tried to start this would report it missing, with 127.
    async with sandbox(deadline).start(["no-such-program"], tmp_path) as process:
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


async def test_no_process_lives_to_record_the_killing_of_its_children(tmp_path):
    watching = """
import os, subprocess
children = [subprocess.Popen(["sleep", "600"], start_new_session=True) for _ in range(100)]
print(flush=True)
os.wait()
os.mkdir("seen")
"""
    started = sandbox(Deadline(time.monotonic() + 600))
    for _ in range(3):
        async with started.start([sys.executable, "-Sc", watching], tmp_path) as process:
            await process.stdout.readline()
        assert not (tmp_path / "seen").exists()

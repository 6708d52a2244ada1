"""What every sandbox must do when its deadline passes, moves and ends."""

import asyncio
import contextlib
import time
import uuid
from pathlib import Path

import psutil

from tests.installation import eventually

# One that the command has stopped itself; one that forks into new sessions without a pause; and
# a job that ignores the hangup with which the kernel continues a stopped group that is orphaned.
_TREE = """
sleep 601 & kill -STOP $!
(setsid sh -c 'while :; do setsid sh -c "echo >> forked"; done' &)
setsid bash -mc '(trap "" HUP; while :; do [ -e fenced ] && : > acted; done) & sleep 600' &
until [ -s forked ]; do sleep 0.01; done
echo; sleep 600
"""


def is_frozen(keeper):
    with contextlib.suppress(psutil.NoSuchProcess):
        tree = keeper.children(recursive=True)
        is_halted = all(_is_halted(each, thread.id) for each in tree for thread in each.threads())
        return is_halted and any(map(_is_paused, tree)) and tree == keeper.children(recursive=True)
    return False


def _is_halted(process, thread):
    state = psutil.Process(thread).status()
    if state == psutil.STATUS_DISK_SLEEP:  # So is one that waits in `vfork` for a stopped child.
        return any(map(_is_paused, process.children()))
    return state in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)


async def check_freezing(sandbox, deadline, folder):
    mark = uuid.uuid4().hex

    def forks():
        return (there / "forked").stat().st_size

    async with sandbox.start(["sh", "-c", _TREE, mark], folder) as process:
        await process.stdout.readline()
        lines = {each: each.info["cmdline"] or [] for each in psutil.process_iter(["cmdline"])}
        [keeper] = [e for e, line in lines.items() if mark in line and "keeper" in str(line)]
        [paused] = [each for each in keeper.children(True) if _is_paused(each)]
        there = Path(f"/proc/{paused.pid}/cwd")  # The sandbox may have a copy of its own.
        for _ in range(2):
            before = forks()
            deadline.move(time.monotonic() + 600)
            await eventually(lambda: forks() > before)  # noqa: B023
            assert paused.status() == psutil.STATUS_STOPPED
            deadline.move(time.monotonic())
            await eventually(lambda: is_frozen(keeper))
        tree, before = keeper.children(recursive=True), forks()
        (there / "fenced").touch()
        await asyncio.sleep(0.3)  # Nothing is to happen.
        assert (forks(), process.returncode) == (before, None)
        deadline.end()
        await eventually(lambda: not any(each.is_running() for each in tree))
        assert not (folder / "acted").exists()


def _is_paused(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_STOPPED
    return False

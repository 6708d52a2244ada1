"""Runs one command, and kills its whole tree when the worker's lease ends or the worker dies.

    keeper.py [CGROUP...] FD PROGRAM [ARGUMENT...]

The worker writes deadlines, as doubles on the monotonic clock, to the pipe FD. A deadline that
passes, the end of the pipe, SIGTERM and the command's own exit each end every descendant.
The command joins each CGROUP, an absolute path. The keeper stays out, so no limit can kill it.

It runs under `python -I -S`, so it starts in milliseconds and imports only the standard library.
"""

import contextlib
import ctypes
import os
import select
import signal
import struct
import sys
import time

DEADLINE = struct.Struct("d")
_PR_SET_CHILD_SUBREAPER = 36
_COMMAND_NOT_FOUND = 127
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_LINUX = sys.platform == "linux"


def main(pipe: int, argv: list[str], cgroups: list[str]) -> int:
    os.set_inheritable(pipe, False)
    if _LINUX:
        # Orphans become our children, so not even a daemon that forks twice gets away.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    # A worker that was frozen can get here long after its session has gone to another.
    if (deadline := _read_deadline(pipe)) <= time.monotonic():
        return 128 + signal.SIGKILL
    try:
        child = _spawn(argv, cgroups)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        return _COMMAND_NOT_FOUND
    try:
        code = _watch(child, pipe, signals, deadline)
    finally:
        _kill_tree(child)
    return code if code >= 0 else 128 - code


def _spawn(argv: list[str], cgroups: list[str]) -> int:
    if not cgroups:
        return os.posix_spawnp(argv[0], argv, os.environ, setpgroup=0, setsigdef=_IGNORED_BY_PYTHON)
    if child := os.fork():
        return child
    try:
        os.setpgid(0, 0)
        for number in _IGNORED_BY_PYTHON:
            signal.signal(number, signal.SIG_DFL)
        for cgroup in cgroups:
            with open(f"{cgroup}/cgroup.procs", "wb", buffering=0) as members:
                members.write(b"0")
        os.execvp(argv[0], argv)
    except OSError as error:
        print(f"{argv[0]}: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(_COMMAND_NOT_FOUND)


def _read_deadline(pipe: int) -> float:
    """The newest one. The end of the pipe reads as 0, which is long past."""
    data = os.read(pipe, DEADLINE.size * 512)
    return float(DEADLINE.unpack(data[-DEADLINE.size :])[0]) if data else 0


def _watch(child: int, pipe: int, signals: int, deadline: float) -> int:
    while True:
        timeout = max(0, deadline - time.monotonic())
        ready, _, _ = select.select([pipe, signals], [], [], timeout)
        if not ready:
            return -signal.SIGKILL
        if signals in ready:
            if signal.SIGTERM in os.read(signals, 4096):
                return -signal.SIGKILL
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == child:
                    return os.waitstatus_to_exitcode(ended[1])
        if pipe in ready and not (deadline := _read_deadline(pipe)):
            return -signal.SIGKILL


def _kill_tree(group: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGKILL)
    # Each death hands us the next generation, until there is nobody left to wait for.
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for pid in children().get(os.getpid(), ()):
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            os.waitpid(-1, 0)


def children() -> dict[int, list[int]]:
    """Of every process that has any."""
    found: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc") if _LINUX else ()):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            parent = int(stat.read().rpartition(b")")[2].split()[1])
            found.setdefault(parent, []).append(int(name))
    return found


if __name__ == "__main__":
    at = next(at for at, each in enumerate(sys.argv) if at and each.isdigit())
    sys.exit(main(int(sys.argv[at]), sys.argv[at + 1 :], sys.argv[1:at]))

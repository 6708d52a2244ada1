"""Runs one command, and lets its tree of processes act only while the worker's lease holds.

    keeper.py [CGROUP...] FD PROGRAM [ARGUMENT...]

The worker writes deadlines, as doubles on the monotonic clock, to the pipe FD. When one passes, the
tree is frozen with SIGSTOP, and a later one thaws it. A deadline that is FROZEN_SECONDS old, the
end of the pipe, SIGTERM and the command's own exit each kill every descendant, frozen or not.
The command joins each CGROUP, an absolute path. The keeper stays out, so no limit can kill it.

    keeper.py FD

With no program it runs inside a sandbox, and starts the commands of a batch (see batch.py).

It runs under `python -I -S`, so it starts in milliseconds and imports only the standard library.
"""

import _socket
import contextlib
import ctypes
import marshal
import math
import os
import select
import signal
import struct
import sys
import time
from collections.abc import Iterator

DEADLINE = struct.Struct("d")
STATUS = struct.Struct("i")
FROZEN_SECONDS = 600
# For so long, a process is stopped only after its parent, which might take it for a paused job.
_IN_ORDER_SECONDS = 0.05
_SETTLE_SECONDS = 5
_PATROL_SECONDS = 0.25
# A frozen tree that is found running more often than this is killed.
_WAKINGS = 2
_SIGSTOP_BIT = 1 << (signal.SIGSTOP - 1)
_PR_SET_CHILD_SUBREAPER = 36
_COMMAND_NOT_FOUND = 127
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_LINUX = sys.platform == "linux"
_LIBC = ctypes.CDLL(None)
_LISTS_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")


def main(pipe: int, argv: list[str], cgroups: list[str]) -> int:
    given, pipe = pipe, os.dup(pipe)  # `select` takes only low numbers.
    os.close(given)
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    # A worker that was frozen can get here long after its session has gone to another.
    deadline = _read_deadline(pipe)
    while (late := time.monotonic() - deadline) >= 0:
        if late >= FROZEN_SECONDS:
            return 128 + signal.SIGKILL
        ready, _, _ = select.select([pipe, signals], [], [], FROZEN_SECONDS - late)
        if signals in ready and signal.SIGTERM in os.read(signals, 4096):
            return 128 + signal.SIGKILL
        if pipe in ready:
            deadline = _read_deadline(pipe)
    try:
        child = _spawn(argv, cgroups)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        return _COMMAND_NOT_FOUND
    try:
        code = _watch(child, pipe, signals, deadline)
    finally:
        _kill_tree(child)
    return _shell_status(code)


def serve(fd: int) -> int:
    """Runs one command after another. Each comes as four pipes: its three streams, and itself."""
    os.set_inheritable(fd, False)
    worker, pipes = _socket.socket(fileno=fd), struct.Struct("4i")
    while passed := worker.recvmsg(1, _socket.CMSG_SPACE(pipes.size))[1]:
        *streams, request = pipes.unpack(passed[0][2])
        with open(request, "rb") as file:
            argv, cwd, env = marshal.load(file)
        if not (child := os.fork()):
            try:
                for number, stream in enumerate(streams):
                    os.dup2(stream, number)
                    os.close(stream)
                os.chdir(cwd)
                # Off Linux, the keeper outside reaches only this process's own group.
                _become(argv, env, is_apart=_LINUX)
            except OSError as error:
                print(f"{argv[0]}: {error}", file=sys.stderr, flush=True)
            finally:
                os._exit(_COMMAND_NOT_FOUND)
        for stream in streams:
            os.close(stream)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        _kill_tree(child)
        worker.sendall(STATUS.pack(_shell_status(code)))
    return 0


def _shell_status(code: int) -> int:
    """A shell reports death by a signal as 128 plus the signal's number."""
    return code if code >= 0 else 128 - code


def _spawn(argv: list[str], cgroups: list[str]) -> int:
    if not cgroups:
        return os.posix_spawnp(argv[0], argv, os.environ, setpgroup=0, setsigdef=_IGNORED_BY_PYTHON)
    return os.fork() or _become(argv, dict(os.environ), *cgroups)


def _become(argv: list[str], env: dict[str, str], *cgroups: str, is_apart: bool = True) -> int:
    """In a child. It never returns."""
    try:
        if is_apart:
            os.setpgid(0, 0)
        for number in _IGNORED_BY_PYTHON:
            signal.signal(number, signal.SIG_DFL)
        for cgroup in cgroups:
            with open(f"{cgroup}/cgroup.procs", "wb", buffering=0) as members:
                members.write(b"0")
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        print(f"{argv[0]}: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(_COMMAND_NOT_FOUND)


def _read_deadline(pipe: int) -> float:
    """The newest one. The end of the pipe reads as one that is long past."""
    data = os.read(pipe, DEADLINE.size * 512)
    return float(DEADLINE.unpack(data[-DEADLINE.size :])[0]) if data else -math.inf


def _watch(child: int, pipe: int, signals: int, deadline: float) -> int:
    freezer = _Freezer(child)
    while (late := time.monotonic() - deadline) < FROZEN_SECONDS:
        if late < 0:
            freezer.thaw()
        elif not freezer.freeze():
            break
        timeout = max(0, deadline - time.monotonic()) if late < 0 else _PATROL_SECONDS
        ready, _, _ = select.select([pipe, signals], [], [], timeout)
        if signals in ready:
            if signal.SIGTERM in os.read(signals, 4096):
                break
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == child:
                    return os.waitstatus_to_exitcode(ended[1])
        if pipe in ready:
            deadline = _read_deadline(pipe)
    return -signal.SIGKILL


class _Freezer:
    """Stops and continues the keeper's descendants. Off Linux, only the command's process group."""

    def __init__(self, group: int) -> None:
        self._group = group
        self._is_frozen = False
        self._wakings = 0
        # Not those that the agent had stopped itself.
        self._stopped: set[int] = set()

    def freeze(self) -> bool:
        """False if the tree cannot be stopped, or does not stay so. Called again, it checks."""
        was_frozen, self._is_frozen = self._is_frozen, True
        try:
            if not _LINUX:
                os.killpg(self._group, signal.SIGSTOP)
                return True
            if was_frozen and self._sweep(in_order=False)[0]:
                return True
            self._wakings += was_frozen
            return self._wakings <= _WAKINGS and self._settle()
        except (PermissionError, ProcessLookupError):
            return False

    def thaw(self) -> None:
        if not self._is_frozen:
            return
        with contextlib.suppress(OSError):
            if not _LINUX:
                os.killpg(self._group, signal.SIGCONT)
        for pid in reversed(list(_descendants())):  # No parent wakes to a stopped child.
            with contextlib.suppress(OSError):
                if pid in self._stopped:
                    os.kill(pid, signal.SIGCONT)
        self._is_frozen, self._wakings, self._stopped = False, 0, set()

    def _settle(self) -> bool:
        """Sweeps until two in a row find the same processes, all halted: none is left to fork."""
        began, before = time.monotonic(), None
        while True:
            spent = time.monotonic() - began
            is_halted, found = self._sweep(in_order=spent < _IN_ORDER_SECONDS)
            if is_halted and found == before:
                return True
            if not is_halted:
                if spent > _SETTLE_SECONDS:
                    return False
                time.sleep(0.001)
            before = found if is_halted else None

    def _sweep(self, in_order: bool) -> tuple[bool, set[int]]:
        """Stops each thread that could run. Gives whether there was none, and the processes."""
        is_halted, found = True, set()
        for pid in _descendants():
            if in_order and not is_halted:
                break
            found.add(pid)
            for thread in _threads(pid):
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    if not _is_halted(pid, thread, surely=in_order):
                        is_halted = False
                        self._stopped.add(pid)
                        _stop(pid, thread)
        return is_halted, found


def _is_halted(pid: int, thread: int, surely: bool) -> bool:
    """Unless `surely`, so is one that will stop before it leaves the kernel."""
    with open(f"/proc/{pid}/task/{thread}/status", "rb") as status:
        fields = dict(line.partition(b":\t")[::2] for line in status)
    state = fields.get(b"State", b"X")[:1]
    pending = int(fields.get(b"SigPnd", b"0"), 16)
    if state == b"D":
        pending |= int(fields.get(b"ShdPnd", b"0"), 16)
    return state in b"TtZX" or (not surely and bool(pending & _SIGSTOP_BIT))


def _stop(pid: int, thread: int) -> None:
    # A signal to the process is left to one thread, and if that is in `vfork` the others run on.
    if not hasattr(_LIBC, "tgkill") or _LIBC.tgkill(pid, thread, signal.SIGSTOP):
        os.kill(pid, signal.SIGSTOP)


def _threads(pid: int) -> list[int]:
    with contextlib.suppress(OSError):
        return list(map(int, os.listdir(f"/proc/{pid}/task")))
    return []


def _descendants() -> Iterator[int]:
    """Parents first. Where the kernel lists children, each one's are read after it is given."""
    table = {} if _LISTS_CHILDREN else children()
    found = [os.getpid()]
    for parent in found:
        if parent != found[0]:
            yield parent
        found += table.get(parent, ())
        for thread in _threads(parent) if _LISTS_CHILDREN else ():
            path = f"/proc/{parent}/task/{thread}/children"
            with contextlib.suppress(OSError), open(path, "rb") as listed:
                found += map(int, listed.read().split())


def _kill_tree(group: int) -> None:
    # An agent that saw its helper die would tell its model that the waiting call had failed.
    for pid in _descendants():
        for thread in _threads(pid):
            with contextlib.suppress(OSError):
                _stop(pid, thread)
    # Whole groups, and children first: the kernel continues a stopped group that a death orphans.
    for pid in reversed(list(_descendants())):
        with contextlib.suppress(OSError):
            theirs = os.getpgid(pid)
            os.kill(pid if theirs == os.getpgrp() else -theirs, signal.SIGKILL)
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
    if _LINUX:
        # Orphans become our children, so not even a daemon that forks twice gets away.
        _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    fd, command = int(sys.argv[at]), sys.argv[at + 1 :]
    sys.exit(main(fd, command, sys.argv[1:at]) if command else serve(fd))

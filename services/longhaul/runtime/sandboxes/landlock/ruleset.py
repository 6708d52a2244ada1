"""Turns a command's rights to files into a Landlock ruleset. It blocks."""

import contextlib
import ctypes
import os
import stat
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path

from longhaul.runtime.sandboxes.confined import failed, seccomp
from longhaul.runtime.sandboxes.confined.access import Right, is_within, open_real

# The first that keeps a command from signalling the worker.
LEAST_VERSION = 6

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_FILE = 1, 2, 4, 8, 32
_MAKE_CHAR, _MAKE_REG, _MAKE_BLOCK, _TRUNCATE, _IOCTL_DEV = 64, 256, 2048, 1 << 14, 1 << 15
_ALL = (1 << 16) - 1
_OF_A_FILE = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_WRITE = _ALL & ~(_MAKE_CHAR | _MAKE_BLOCK)
_CONNECT_TCP = 2
_ABSTRACT_SOCKETS_AND_SIGNALS = 3
_PATH_BENEATH = 1
_LIBC = ctypes.CDLL(None, use_errno=True)
_KERNELS_FILES = {
    # Landlock keeps other processes' memory, variables and open files closed.
    **dict.fromkeys(
        ("/proc", "/sys/devices/system/cpu", "/sys/fs/cgroup", "/sys/kernel/mm"), _READ
    ),
    # No terminal, since the user's own are among them.
    **{f"/dev/{each}": _OF_A_FILE for each in ("null", "zero", "full", "random", "urandom")},
    # Semaphores need it. Nothing in it can be listed.
    "/dev/shm": _READ_FILE | _WRITE_FILE | _TRUNCATE | _MAKE_REG | _REMOVE_FILE,
}


def version() -> int:
    with contextlib.suppress(OSError):
        return _call("landlock_create_ruleset", None, 0, 1)
    return 0


def create(rights: Mapping[Path, Right], tmp: Path) -> int:
    """Gives its descriptor."""
    handled = struct.pack("QQQ", _ALL, _CONNECT_TCP, _ABSTRACT_SOCKETS_AND_SIGNALS)
    ruleset = _call("landlock_create_ruleset", handled, len(handled), 0)
    try:
        for name, allowed in _KERNELS_FILES.items():
            with contextlib.suppress(FileNotFoundError):
                _allow(ruleset, Path(name).resolve(), allowed)
        _allow(ruleset, tmp, _WRITE)
        hidden = {path for path, right in rights.items() if right == "hide"}
        above = {each for path in hidden for each in path.parents}
        for path, right in rights.items():
            if right == "read":
                for each in _around(path, hidden, above):
                    with contextlib.suppress(FileNotFoundError):
                        _allow(ruleset, each, _READ)
            elif right == "write":
                closed = (each for each, right in rights.items() if right != "write")
                if inner := next((each for each in closed if is_within(each, [path])), None):
                    raise failed(
                        f"Landlock cannot keep {inner} from an agent that may write to {path}. "
                        "Move it out of that folder, or use bubblewrap."
                    )
                _allow(ruleset, path, _WRITE)
    except BaseException:
        os.close(ruleset)
        raise
    return ruleset


def _around(path: Path, hidden: set[Path], above: set[Path]) -> Iterator[Path]:
    """A rule holds for all that is below it, so this gives what lies beside the hidden paths."""
    if path not in above:
        yield path
        return
    for each in path.iterdir():
        if not (each in hidden or each.is_symlink()):
            yield from _around(each, hidden, above)


def _allow(ruleset: int, path: Path, allowed: int) -> None:
    fd = open_real(path)
    try:
        allowed &= _ALL if stat.S_ISDIR(os.fstat(fd).st_mode) else _OF_A_FILE
        _call("landlock_add_rule", ruleset, _PATH_BENEATH, struct.pack("=Qi", allowed, fd), 0)
    finally:
        os.close(fd)


def _call(name: str, *arguments: bytes | int | None) -> int:
    given = [ctypes.c_long(e) if isinstance(e, int) else e for e in arguments]
    if (result := _LIBC.syscall(seccomp.number(name), *given)) < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return int(result)

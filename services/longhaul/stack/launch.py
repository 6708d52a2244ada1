"""Become a program that dies with its supervisor, optionally as another user.

Run as a script: `launch.py SUPERVISOR_PID DEATH_SIGNAL UID:GID|- PROGRAM ARG...`. It ends in exec,
so the pid that the supervisor holds is the program's own. A script rather than `preexec_fn`, which
can deadlock in a process that has threads.
"""

import ctypes
import os
import signal
import sys

BAD_CONFIGURATION = 78

_PR_SET_PDEATHSIG = 1
_PR_CAPBSET_READ = 23
_PR_SET_SECUREBITS = 28
_PR_SET_NO_NEW_PRIVS = 38
_PR_CAP_AMBIENT = 47
_PR_CAP_AMBIENT_RAISE = 2
_SECBIT_NO_SETUID_FIXUP = 4
_CAP_DAC_OVERRIDE = 1
_CAP_DAC_READ_SEARCH = 2
_CAPABILITY_VERSION_3 = 0x20080522


def _libc(function: str, *args: object) -> int:
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*args)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def _prctl(option: int, first: int, second: int = 0) -> int:
    return _libc("prctl", option, *map(ctypes.c_ulong, (first, second, 0, 0)))


def _become(uid: int, gid: int) -> None:
    """Leave root, keeping one capability: the one that passes through closed folders."""
    # Docker's default set lacks the narrower of the two.
    narrow = _prctl(_PR_CAPBSET_READ, _CAP_DAC_READ_SEARCH)
    capability = _CAP_DAC_READ_SEARCH if narrow else _CAP_DAC_OVERRIDE
    # Besides carrying capabilities over setuid, this makes access(2) honour them, which is how
    # Postgres checks its own binaries.
    _prctl(_PR_SET_SECUREBITS, _SECBIT_NO_SETUID_FIXUP)
    os.setgroups([])
    os.setgid(gid)
    os.setuid(uid)
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    effective_permitted_inheritable = (ctypes.c_uint32 * 6)(*[1 << capability] * 3)
    _libc("capset", header, effective_permitted_inheritable)
    _prctl(_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, capability)
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)


def main(supervisor: str, death_signal: str, user: str, *argv: str) -> str:
    """Returns only on failure, with the reason."""
    if user != "-":
        try:
            _become(*map(int, user.split(":")))
        except (OSError, AttributeError) as error:
            return f"Cannot leave root to run {argv[0]} ({error}). Run longhaul as a plain user."
    if sys.platform == "linux":
        _prctl(_PR_SET_PDEATHSIG, int(death_signal))  # Last, because setuid clears it.
    if os.getppid() != int(supervisor):
        return "The supervisor ended before this program began."
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        return f"Cannot run {argv[0]}: {error.strerror}."


if __name__ == "__main__":
    print(main(*sys.argv[1:]), file=sys.stderr)
    sys.exit(BAD_CONFIGURATION)

"""Compiles rules about system calls into the BPF program that seccomp runs."""

import errno
import platform
import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

ALLOW, NOTIFY = 0x7FFF_0000, 0x7FC0_0000

_MACHINES = {"x86_64": 0xC000_003E, "aarch64": 0xC000_00B7}
# In the order of `_MACHINES`.
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "add_key": (248, 217),
    "chmod": (90, None),
    "connect": (42, 203),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "fsetxattr": (190, 7),
    "io_uring_setup": (425, 425),
    "ioprio_set": (251, 30),
    "keyctl": (250, 219),
    "landlock_add_rule": (445, 445),
    "landlock_create_ruleset": (444, 444),
    "lsetxattr": (189, 6),
    "prctl": (157, 167),
    "prlimit64": (302, 261),
    "request_key": (249, 218),
    "sched_setaffinity": (203, 122),
    "sched_setattr": (314, 274),
    "sched_setparam": (142, 118),
    "sched_setscheduler": (144, 119),
    "seccomp": (317, 277),
    "sendmmsg": (307, 269),
    "sendmsg": (46, 211),
    "sendto": (44, 206),
    "setpriority": (141, 140),
    "setxattr": (188, 5),
    "setxattrat": (463, 463),
    "socket": (41, 198),
    "socketpair": (53, 199),
}
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
# Offsets in `struct seccomp_data`.
_NUMBER, _MACHINE, _ARGUMENTS = 0, 4, 16
_X32 = 0x4000_0000


class Is(NamedTuple):
    """The low 32 bits of an argument, under a mask, have this value."""

    argument: int
    value: int
    mask: int = 0xFFFF_FFFF


class Rule(NamedTuple):
    call: str
    action: int
    conditions: Sequence[Is] = ()


def fail_with(code: int) -> int:
    return 0x0005_0000 | code


# No namespace and no Landlock rule covers the user's keys in the kernel.
NO_KEYRINGS = [Rule(each, fail_with(errno.ENOSYS)) for each in ("add_key", "keyctl", "request_key")]


def is_supported() -> bool:
    return platform.machine() in _MACHINES


def number(call: str) -> int | None:
    return _NUMBERS[call][list(_MACHINES).index(platform.machine())]


def program(rules: Iterable[Rule]) -> bytes:
    """The first rule that fits decides. A call by another machine's numbers fails."""
    code = [
        (_LOAD, 0, 0, _MACHINE),
        (_IF_EQUAL, 0, 2, _MACHINES[platform.machine()]),
        (_LOAD, 0, 0, _NUMBER),
        (_IF_AT_LEAST, 0, 1, _X32),
        (_RETURN, 0, 0, fail_with(errno.ENOSYS)),
    ]
    for call, action, conditions in rules:
        if (wanted := number(call)) is None:
            continue
        block = [(_RETURN, 0, 0, action)]
        for argument, value, mask in conditions:
            load = (_LOAD, 0, 0, _ARGUMENTS + 8 * argument)
            block = [load, (_AND, 0, 0, mask), (_IF_EQUAL, 0, len(block), value), *block]
        code += [(_LOAD, 0, 0, _NUMBER), (_IF_EQUAL, 0, len(block), wanted), *block]
    return b"".join(struct.pack("HBBI", *each) for each in [*code, (_RETURN, 0, 0, ALLOW)])

"""Holds a session's commands to memory and CPU limits, in cgroups beneath the worker's own.

Version 1 has a tree for each controller, and version 2 has one for all. A machine may mix them.
Everything here blocks.
"""

import contextlib
import errno
import os
import re
import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from longhaul.extensions.agents import AgentError
from longhaul.runtime.sandboxes import keeper
from longhaul_contracts.commands import ResourceLimits
from longhaul_contracts.errors import Code
from longhaul_contracts.limits import MIB

_PERIOD_US = 100_000
_LEAST_QUOTA_US = 1000
_MOST_BYTES = 2**62
_SETTLE_SECONDS = 5
_SESSIONS = re.compile(r"longhaul-(\d+)-[0-9a-f]{8}")
_WORKERS = "longhaul-workers"
_ADVICE = (
    "Delegate a cgroup to the worker: start it with `systemd-run --user --scope -p Delegate=yes`, "
    "set `Delegate=yes` in its unit, or with cgroup v1 make its own cgroups writable to it. "
    "Or set no limit."
)


@dataclass(frozen=True)
class Cgroup:
    folder: Path
    version: int


class Cgroups:
    """One session's. Each is created when a limit first needs it."""

    def __init__(self) -> None:
        self._name = f"longhaul-{os.getpid()}-{secrets.token_hex(4)}"
        self._made: dict[str, Cgroup] = {}

    @property
    def folders(self) -> list[Path]:
        return list(dict.fromkeys(each.folder for each in self._made.values()))

    def limit(self, limits: ResourceLimits, keepers: Sequence[int]) -> None:
        """`keepers` are those of the commands that are running."""
        for controller, value, write in (
            ("memory", limits.memory_mb, _limit_memory),
            ("cpu", limits.cpus, _limit_cpu),
        ):
            try:
                if value and controller not in self._made:
                    self._made[controller] = _create(controller, self._name)
                    _adopt(self._made[controller].folder, keepers)
                if cgroup := self._made.get(controller):
                    write(cgroup, value)
            except OSError as error:
                message = f"This worker cannot enforce a {controller} limit: {error}. {_ADVICE}"
                raise AgentError(Code.SANDBOX_FAILED, message) from None

    def remove(self) -> None:
        for folder in self.folders:
            for _ in _until_timeout():
                try:
                    folder.rmdir()
                except OSError as error:
                    if error.errno == errno.EBUSY:  # A killed process takes a moment to leave.
                        continue
                break
        self._made.clear()


def locate(controller: str, memberships: str, mounts: str) -> Cgroup | None:
    """A process's cgroup, from its `cgroup` and `mountinfo` files in /proc."""
    lines = (line.split(":", 2) for line in memberships.splitlines())
    paths = {name: Path(path) for _, names, path in lines for name in names.split(",")}
    version, path = (1, paths[controller]) if controller in paths else (2, paths.get(""))
    for line in mounts.splitlines():
        fields = line.split(" ")
        root, point, kind, options = fields[3], fields[4], fields[-3], fields[-1].split(",")
        fits = kind == "cgroup2" if version == 2 else kind == "cgroup" and controller in options
        if fits and path and path.is_relative_to(root) and ".." not in path.relative_to(root).parts:
            return Cgroup(point / path.relative_to(root), version)
    return None


def own(controller: str) -> Cgroup:
    texts = (os.fsdecode(Path("/proc/self", each).read_bytes()) for each in ("cgroup", "mountinfo"))
    if not (found := locate(controller, *texts)):
        raise OSError(f"no cgroup of its own is mounted for {controller}")
    is_set_aside = found.version == 2 and found.folder.name == _WORKERS
    return Cgroup(found.folder.parent, 2) if is_set_aside else found


def _create(controller: str, name: str) -> Cgroup:
    parent = own(controller)
    if parent.version == 2:
        _hand_down(parent.folder, controller)
    for each in parent.folder.iterdir():
        # What a killed worker has left. The kernel refuses to remove one that is in use.
        if (found := _SESSIONS.fullmatch(each.name)) and not Path("/proc", found[1]).exists():
            with contextlib.suppress(OSError):
                each.rmdir()
    (parent.folder / name).mkdir(exist_ok=True)
    return Cgroup(parent.folder / name, parent.version)


def _hand_down(folder: Path, controller: str) -> None:
    if controller in (folder / "cgroup.subtree_control").read_text().split():
        return
    if controller not in (folder / "cgroup.controllers").read_text().split():
        raise OSError(f"{folder} has not been given the {controller} controller")
    # Only the root, which has no type, may both hold processes and hand controllers down.
    if (folder / "cgroup.type").exists():
        (folder / _WORKERS).mkdir(exist_ok=True)
        for _ in _until_timeout():
            if not (members := (folder / "cgroup.procs").read_text().split()):
                break
            for pid in members:
                _move(int(pid), folder / _WORKERS)
    (folder / "cgroup.subtree_control").write_text(f"+{controller}")


def _adopt(folder: Path, keepers: Sequence[int]) -> None:
    """Moves in the keepers' descendants, until none is left that could fork outside."""
    moved: set[int] = set()
    for _ in _until_timeout():
        children = keeper.children()
        found = [pid for each in keepers for pid in children.get(each, ())]
        for pid in found:
            found += children.get(pid, ())
        inside = moved.union(map(int, (folder / "cgroup.procs").read_text().split()))
        is_starting = any(e not in children and Path("/proc", str(e)).exists() for e in keepers)
        if inside.issuperset(found) and not is_starting:
            return
        for pid in set(found) - inside:
            _move(pid, folder)
            moved.add(pid)
    message = "The session's running commands cannot be put under its limits. Send it again."
    raise AgentError(Code.SANDBOX_FAILED, message, retryable=True)


def _move(pid: int, folder: Path) -> None:
    with contextlib.suppress(ProcessLookupError):
        (folder / "cgroup.procs").write_text(str(pid))


def _limit_memory(cgroup: Cgroup, memory_mb: float | None) -> None:
    size = str(min(int(memory_mb * MIB), _MOST_BYTES)) if memory_mb else None
    if cgroup.version == 2:
        values = [("memory.max", size or "max"), ("memory.swap.max", "0" if size else "max")]
    else:
        # The limit with swap may at no moment be below the one without.
        both = "memory.memsw.limit_in_bytes"
        values = [(both, "-1"), ("memory.limit_in_bytes", size or "-1"), (both, size or "-1")]
    try:
        for name, value in values:
            # A kernel may keep no account of swap.
            if "sw" not in name or (cgroup.folder / name).exists():
                (cgroup.folder / name).write_text(value)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        message = (
            f"The session's commands hold more than its new limit of {memory_mb} MiB, so they are "
            "stopped. The next turn starts under that limit."
        )
        raise AgentError(Code.SANDBOX_FAILED, message, retryable=True) from None


def _limit_cpu(cgroup: Cgroup, cpus: float | None) -> None:
    most = min([os.cpu_count() or 1, *_allowances(cgroup.folder)])
    quota = max(int(min(cpus, most) * _PERIOD_US), _LEAST_QUOTA_US) if cpus else None
    if cgroup.version == 2:
        (cgroup.folder / "cpu.max").write_text(f"{quota or 'max'} {_PERIOD_US}")
    else:
        (cgroup.folder / "cpu.cfs_period_us").write_text(str(_PERIOD_US))
        (cgroup.folder / "cpu.cfs_quota_us").write_text(str(quota or -1))


def _allowances(folder: Path) -> Iterator[float]:
    """The CPU limits above a cgroup of version 1, which refuses to be given more."""
    for each in folder.parents:
        with contextlib.suppress(FileNotFoundError):
            if (quota := int((each / "cpu.cfs_quota_us").read_text())) > 0:
                yield quota / int((each / "cpu.cfs_period_us").read_text())


def _until_timeout() -> Iterator[None]:
    end = time.monotonic() + _SETTLE_SECONDS
    while time.monotonic() < end:
        yield
        time.sleep(0.005)

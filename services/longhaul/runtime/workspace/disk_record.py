"""The record that tells a later worker whether a session's folders hold unsaved work.

It lies beside them from when they are put in place until a checkpoint is known to have all of them.
Folders with no record are a cache. It blocks.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import psutil
from pydantic import ValidationError

from longhaul.fsync import fsync_paths
from longhaul_contracts.model import Model
from longhaul_contracts.subjects import SessionKey

FILE = "stay.json"

# The time of the boot is worked out from the clock, which drifts.
_BOOT_SECONDS = 2
# Files get their times from a clock that lags by up to one tick of the kernel.
_TICK_NS = 10_000_000


class DiskRecord(Model):
    tenant: str
    token: str
    # The time of the session's first event. A deleted session's id can be given to another.
    bound_at: str
    generation: int
    # An event of that generation.
    seq: int
    booted_at: float = 0
    # Whether an agent may have had the folders. Until then they can be made again.
    is_ready: bool = False
    # The last save failed, or left files out.
    is_unsaved: bool = False
    # Between turns: when the last save began.
    resting_since_ns: int | None = None

    @property
    def session(self) -> SessionKey:
        return SessionKey(self.tenant, self.token)

    def but(self, **changes: object) -> "DiskRecord":
        return self.model_copy(update=changes)


def read(folder: Path) -> DiskRecord | None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValidationError):
        return DiskRecord.model_validate_json((folder / FILE).read_bytes(), extra="ignore")
    return None


def write(folder: Path, record: DiskRecord) -> None:
    """Over the last one, in a single write that needs no new block, so it works on a full disk."""
    data = record.but(booted_at=psutil.boot_time()).encode()
    descriptor = os.open(folder / FILE, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        os.write(descriptor, data.ljust(os.fstat(descriptor).st_size))
    finally:
        os.close(descriptor)


def flush(folder: Path) -> None:
    """Makes the record outlast a power cut."""
    fsync_paths(folder / FILE, folder, folder.parent)


def is_of_this_boot(record: DiskRecord) -> bool:
    return abs(record.booted_at - psutil.boot_time()) <= _BOOT_SECONDS


def is_only_copy(record: DiskRecord, workspace: Path) -> bool:
    """For a session that the worker did not release in good order."""
    if record.is_unsaved or (since_ns := record.resting_since_ns) is None:
        return record.is_unsaved or record.is_ready
    try:  # A background process may have gone on.
        return any(each >= since_ns - _TICK_NS for each in _changes(workspace))
    except (OSError, RecursionError):
        return True


def _changes(workspace: Path) -> Iterator[int]:
    yield workspace.lstat().st_mtime_ns  # Moving it has changed its ctime.
    for _, folders, files, at in os.fwalk(workspace):
        yield from (os.lstat(name, dir_fd=at).st_ctime_ns for name in (*folders, *files))

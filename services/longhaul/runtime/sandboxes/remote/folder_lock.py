"""Locks a folder on the far side for one guest, and removes it afterwards.

The lock is a file beside the folder. One that nobody holds was left by a guest that died,
whose files may go. A folder with files and no lock is somebody else's, and is never touched.
A guest that waits for a lock keeps touching the file, which tells a frozen one to let go.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

_WAIT_SECONDS = 30
_RETRY_SECONDS = 0.05


class FolderLock:
    """It blocks, until the guest before has gone or this one is no longer `wanted`."""

    def __init__(self, folder: Path, wanted: Callable[[], bool]) -> None:
        self._folder = folder
        self._file = folder.with_name(f".{folder.name}.longhaul")
        self._made_parent = not folder.parent.exists()
        give_up = time.monotonic() + _WAIT_SECONDS
        while (lock := self._lock() if wanted() else None) is None:
            if time.monotonic() > give_up or not wanted():
                raise OSError(errno.EBUSY, f"{folder} is in use by another session or worker")
            with contextlib.suppress(OSError):
                os.utime(self._file)
            time.sleep(_RETRY_SECONDS)
        self._descriptor = lock
        if os.fstat(lock).st_size:
            _remove(folder)
        elif folder.is_symlink() or (folder.exists() and any(folder.iterdir())):
            self._file.unlink()
            message = f"{folder} has files there that longhaul did not put there. Move them away"
            raise OSError(errno.EEXIST, message)
        os.pwrite(lock, b"longhaul removes the folder of this name.\n", 0)
        self._touched_ns = os.fstat(lock).st_mtime_ns
        folder.mkdir(0o700, exist_ok=True)
        if any(folder.iterdir()):
            raise OSError(errno.ENOTEMPTY, f"{folder} cannot be emptied of an earlier run's files")

    def is_wanted(self) -> bool:
        """Whether another guest has asked for the folder since the last call."""
        before, self._touched_ns = self._touched_ns, os.fstat(self._descriptor).st_mtime_ns
        return before != self._touched_ns

    def release(self) -> None:
        _remove(self._folder)
        with contextlib.suppress(OSError):
            if not self._folder.exists():
                self._file.unlink()
            if self._made_parent:
                self._folder.parent.rmdir()
        os.close(self._descriptor)

    def _lock(self) -> int | None:
        # The guest before may remove the file, or its folder, at any point in here.
        with (
            contextlib.suppress(BlockingIOError, FileNotFoundError),
            contextlib.ExitStack() as undo,
        ):
            self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
            lock = os.open(self._file, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            undo.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(lock), self._file.lstat()):
                undo.pop_all()
                return lock
        return None


def _remove(folder: Path) -> None:
    with contextlib.suppress(OSError, RecursionError):
        if folder.is_symlink() or not folder.is_dir():
            folder.unlink()
            return
        folder.chmod(0o700)
        for parent, names, _ in os.walk(folder):  # Some tools leave read-only folders.
            for name in names:
                with contextlib.suppress(OSError):
                    if not (inner := Path(parent, name)).is_symlink():
                        inner.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)

"""Remembers when agents could write to the user's folders, so that none can plant settings there.

A longhaul.toml chooses the sandbox and the programs that a worker runs, and a .git file chooses a
folder to show. Neither is used if it changed while an agent had its folder. No process can set the
time of a file's last change.

Each period is a file in the user's cache. Its name is its start, and its last change is its end. It
is locked and empty while the period lasts.
"""

import contextlib
import fcntl
import hashlib
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from longhaul.cache_folder import cache_dir
from longhaul.documents import BadFile


@contextlib.contextmanager
def given_to_agent(folder: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        # A user who has no cache, as in a container, is a service that reads no such file.
        with contextlib.suppress(OSError):
            (periods := _periods(folder)).mkdir(parents=True, exist_ok=True)
            fd, draft = tempfile.mkstemp(prefix=".", dir=periods)
            period = stack.enter_context(os.fdopen(fd, "wb", buffering=0))
            fcntl.flock(period, fcntl.LOCK_EX)
            Path(draft).rename(periods / f"{os.fstat(fd).st_ctime_ns}{Path(draft).name}")
            stack.callback(period.write, b".")
        yield


def require_users_own(file: Path) -> None:
    if folder := changed_under_agent(file):
        raise BadFile(
            f"{file} changed while an agent could write to {folder}, so it is not used. Read it. "
            "If it is as you want it, stop longhaul or let the sessions there fall asleep, which "
            f"they do a minute after their last turn. Then run `touch -h {file}`."
        )


def changed_under_agent(file: Path) -> Path | None:
    """The folder that an agent had when the file, or the link to it, last changed."""
    for path in dict.fromkeys([file.parent.resolve() / file.name, file.resolve()]):
        status = path.lstat()
        for folder in () if stat.S_ISDIR(status.st_mode) else path.parents:
            if any(_covers(each, status.st_ctime_ns) for each in _periods(folder).glob("[0-9]*")):
                return folder
    return None


def _covers(period: Path, moment_ns: int) -> bool:
    if moment_ns <= int(period.name.partition(".")[0]):
        return False
    if not period.stat().st_size:
        with period.open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            file.write(b".")  # Its worker was killed, at some time before now.
    return moment_ns <= period.stat().st_mtime_ns


def _periods(folder: Path) -> Path:
    return cache_dir() / "agent-folders" / hashlib.sha256(bytes(folder)).hexdigest()

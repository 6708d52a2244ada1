"""Makes a part of `work_dir` one worker's: its lock, and the id that it is known by. It blocks."""

import contextlib
import errno
import fcntl
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO

ID_FILE = "id"


class DiskLock:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._file: IO[str] | None = None
        # Set by the first `take`.
        self.id = ""

    def take(self) -> bool:
        """False if another living worker has the part. Again, it puts back what was removed."""
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self._is_held():
            self.release()
            if not (file := _lock(self._root)):
                return False
            self._file = file
        stored = None
        with contextlib.suppress(FileNotFoundError, ValueError):
            stored = uuid.UUID((self._root / ID_FILE).read_text()).hex
        self.id = self.id or stored or uuid.uuid4().hex
        if stored != self.id:
            with (self._root / ID_FILE).open("w") as file:
                file.write(self.id)
                file.flush()
                os.fsync(file.fileno())
        return True

    def renew(self) -> None:
        """Before a folder is made in the part, since `work_dir` may have been emptied."""
        if not self.take():
            why = f"{self._root} was removed, and another worker has taken it. Restart this one."
            raise OSError(errno.EBUSY, why)

    def release(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def _is_held(self) -> bool:
        with contextlib.suppress(FileNotFoundError):
            status = self._root.with_suffix(".lock").stat()
            return bool(self._file and os.path.samestat(status, os.fstat(self._file.fileno())))
        return False


@contextlib.contextmanager
def locked(root: Path) -> Iterator[bool]:
    """Gives False if a living worker has that part."""
    with _lock(root) or contextlib.nullcontext() as file:
        yield file is not None


def _lock(root: Path) -> IO[str] | None:
    file = root.with_suffix(".lock").open("w")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        file.close()
        if isinstance(error, BlockingIOError):
            return None
        raise
    return file

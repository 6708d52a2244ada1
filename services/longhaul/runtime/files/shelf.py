"""Files in a workspace, reached without following a link that the agent has planted. It blocks."""

import contextlib
import os
import secrets
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from longhaul.runtime.checkpoints.snapshot import OPEN_FILE, OPEN_FOLDER

_FOLDER = (".longhaul", "files")
_NEW_FILE = os.O_RDWR | os.O_CREAT | os.O_EXCL


class Draft:
    """A file that gets its name once it is known to be right. Each has a folder of its own."""

    def __init__(self, workspace: Path, key: str) -> None:
        self._workspace = workspace
        self._key = key
        self._name = f".{secrets.token_hex(8)}.part"
        with _entered(workspace, _FOLDER, create=True) as shelf:
            # This keeps every file here, and itself, out of commits and checkpoints.
            with os.fdopen(os.open(self._name, _NEW_FILE, 0o644, dir_fd=shelf), "wb") as rules:
                rules.write(b"*\n")
            os.replace(self._name, ".gitignore", src_dir_fd=shelf, dst_dir_fd=shelf)
            self.file: IO[bytes] = os.fdopen(
                os.open(self._name, _NEW_FILE, 0o644, dir_fd=shelf), "r+b"
            )

    def keep(self, name: str) -> Path:
        self.file.flush()
        with (
            _entered(self._workspace, _FOLDER) as shelf,
            _entered(self._workspace, (*_FOLDER, self._key), create=True) as folder,
        ):
            os.replace(self._name, name, src_dir_fd=shelf, dst_dir_fd=folder)
        return self._workspace.joinpath(*_FOLDER, self._key, name)

    def close(self) -> None:
        with contextlib.suppress(OSError), self.file, _entered(self._workspace, _FOLDER) as shelf:
            os.unlink(self._name, dir_fd=shelf)


def find(workspace: Path, key: str, name: str | None) -> tuple[Path, int] | None:
    """The file that was kept under this key, and its size."""
    with contextlib.suppress(OSError), _entered(workspace, (*_FOLDER, key)) as folder:
        for each in [name] if name else sorted(os.listdir(folder)):  # noqa: PTH208
            if stat.S_ISREG((status := os.lstat(each, dir_fd=folder)).st_mode):
                return workspace.joinpath(*_FOLDER, key, each), status.st_size
    return None


def open_regular(root: Path, path: Path) -> IO[bytes] | None:
    """`path` lies under `root`, and has no links. None if it is anything but a regular file."""
    *folders, name = path.relative_to(root).parts or (".",)
    with _entered(root, folders) as folder:
        descriptor = os.open(name, OPEN_FILE, dir_fd=folder)
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        return os.fdopen(descriptor, "rb")
    os.close(descriptor)
    return None


@contextlib.contextmanager
def _entered(root: Path, names: Sequence[str], create: bool = False) -> Iterator[int]:
    folder = os.open(root, OPEN_FOLDER)
    try:
        for name in names:
            if create:
                _make_folder(name, folder)
            outer, folder = folder, os.open(name, OPEN_FOLDER, dir_fd=folder)
            os.close(outer)
        yield folder
    finally:
        os.close(folder)


def _make_folder(name: str, within: int) -> None:
    with contextlib.suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(name, dir_fd=within).st_mode):
            return
        os.unlink(name, dir_fd=within)
    os.mkdir(name, dir_fd=within)

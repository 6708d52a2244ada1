"""Where a session keeps the files that it was sent, inside its workspace. It blocks."""

import contextlib
import os
import secrets
import stat
from pathlib import Path
from typing import IO

from longhaul.runtime.system.nofollow import NEW_FILE, entered, replace

_FOLDER = (".longhaul", "files")


class PartialFile:
    """A file that gets its name once it is known to be right. Each has a folder of its own."""

    def __init__(self, workspace: Path, key: str) -> None:
        self._workspace = workspace
        self._key = key
        self._name = f".{secrets.token_hex(8)}.part"
        # This keeps every file here out of commits and diffs, and has checkpoints encrypt it.
        replace(workspace, workspace.joinpath(*_FOLDER, ".gitignore"), b"*\n", 0o644)
        with entered(workspace, _FOLDER) as parent:
            self.file: IO[bytes] = os.fdopen(
                os.open(self._name, NEW_FILE, 0o644, dir_fd=parent), "r+b"
            )

    def keep(self, name: str) -> Path:
        self.file.flush()
        with (
            entered(self._workspace, _FOLDER) as parent,
            entered(self._workspace, (*_FOLDER, self._key), create=True) as folder,
        ):
            os.replace(self._name, name, src_dir_fd=parent, dst_dir_fd=folder)
        return self._workspace.joinpath(*_FOLDER, self._key, name)

    def close(self) -> None:
        with contextlib.suppress(OSError), self.file, entered(self._workspace, _FOLDER) as parent:
            os.unlink(self._name, dir_fd=parent)


def find(workspace: Path, key: str, name: str | None) -> tuple[Path, int] | None:
    """The file that was kept under this key, and its size."""
    with contextlib.suppress(OSError), entered(workspace, (*_FOLDER, key)) as folder:
        for each in [name] if name else sorted(os.listdir(folder)):  # noqa: PTH208
            if stat.S_ISREG((status := os.lstat(each, dir_fd=folder)).st_mode):
                return workspace.joinpath(*_FOLDER, key, each), status.st_size
    return None

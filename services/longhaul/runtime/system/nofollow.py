"""Reaches files in a session's folders without following a link. It blocks.

A confined agent can plant a link to anywhere, at any moment, and the worker is not confined.
"""

import contextlib
import fnmatch
import glob
import os
import secrets
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from longhaul.checkpoints.tree import OPEN_FILE, OPEN_FOLDER
from longhaul.checkpoints.tree_writer import remove

NEW_FILE = os.O_RDWR | os.O_CREAT | os.O_EXCL


def open_regular(root: Path, path: Path, *, writable: bool = False) -> IO[bytes] | None:
    """`path` lies under `root`. None if it is no regular file, and `OSError` at a link."""
    *folders, name = path.relative_to(root).parts or (".",)
    with entered(root, folders) as folder:
        descriptor = os.open(name, OPEN_FILE | (os.O_RDWR if writable else 0), dir_fd=folder)
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        return os.fdopen(descriptor, "r+b" if writable else "rb")
    os.close(descriptor)
    return None


def read(root: Path, path: Path, most_bytes: int) -> bytes | None:
    """Its start, or None if there is nothing by that name. Anything but a file reads as empty."""
    try:
        if file := open_regular(root, path):
            with file:
                return file.read(most_bytes)
    except FileNotFoundError:
        return None
    except OSError:
        pass
    return b""


def replace(root: Path, path: Path, data: bytes, mode: int = 0o600) -> None:
    """In one step, over whatever is there."""
    *folders, name = path.relative_to(root).parts
    with entered(root, folders, create=True) as folder:
        temporary = f".{secrets.token_hex(8)}.part"
        with os.fdopen(os.open(temporary, NEW_FILE, mode, dir_fd=folder), "wb") as file:
            file.write(data)
        os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)


def remove_from(root: Path, paths: Iterable[str]) -> None:
    """As much as it can. The last name in a path may be a pattern."""
    for path in map(PurePosixPath, paths):
        with (
            contextlib.suppress(OSError, RecursionError),
            entered(root, path.parent.parts) as folder,
        ):
            for name in _matching(os.listdir(folder), path.name):  # noqa: PTH208
                remove(name, folder)


def _matching(names: list[str], pattern: str) -> list[str]:
    # fnmatch keeps its last 32,768 patterns compiled, and a plain name is new with each session.
    if glob.escape(pattern) == pattern:
        return [each for each in names if each == pattern]
    return fnmatch.filter(names, pattern)


@contextlib.contextmanager
def entered(root: Path, names: Sequence[str], create: bool = False) -> Iterator[int]:
    """With `create`, a folder takes the place of anything else that has its name."""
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

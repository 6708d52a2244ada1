"""Writes a verified checkpoint into empty folders: all of it, or nothing.

Each entry is created anew, by a single name, in a folder held open. No path is ever resolved, so no
symlink can lead a write elsewhere, even where the file system takes two names for the same.
"""

import contextlib
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from longhaul.checkpoints.errors import CheckpointError
from longhaul.checkpoints.fetching import Node
from longhaul.checkpoints.job import Job
from longhaul.checkpoints.objects import Objects, Reader
from longhaul.checkpoints.snapshot import (
    OPEN_FOLDER,
    PERMISSIONS,
    STAMP,
    Folder,
    settled,
    stamp_of,
)

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


def require_empty(places: dict[str, Path]) -> None:
    for place in places.values():
        if place.is_symlink() or (place.exists() and (place.is_file() or any(place.iterdir()))):
            raise CheckpointError(f"{place} is not an empty folder. Empty it, or choose another.")


def write_out(job: Job, objects: Objects, root: Node, places: dict[str, Path]) -> Folder:
    """Returns what a scan would find, so that the next save need not read it all again."""
    require_empty(places)
    written = Folder()
    with contextlib.ExitStack() as folders, contextlib.ExitStack() as undo:
        with objects.reading(job) as reader:
            for name, place in places.items():
                place.mkdir(parents=True, exist_ok=True)
                fd = folders.enter_context(_opened(str(place), None))
                undo.callback(_empty, fd)
                if name in root.inside:
                    written.folders[name] = _fill(reader, root.inside[name], fd)
        _settle(written, time.time_ns())
        undo.pop_all()
    return written


def _fill(reader: Reader, node: Node, at: int) -> Folder:
    folder = Folder(node.mode & PERMISSIONS, oid=node.oid)
    for name, each in node.inside.items():
        if stat.S_ISDIR(each.mode):
            os.mkdir(name, 0o700, dir_fd=at)
            with _opened(name, at) as fd:
                folder.folders[name] = _fill(reader, each, fd)
                os.fchmod(fd, each.mode & PERMISSIONS)
            continue
        if stat.S_ISLNK(each.mode):
            os.symlink(reader.read(each.oid), name, dir_fd=at)
        else:
            with os.fdopen(os.open(name, _CREATE, 0o600, dir_fd=at), "wb") as file:
                file.writelines(reader.chunks(each.oid))
                os.fchmod(file.fileno(), each.mode & PERMISSIONS)
        folder.files[name] = stamp_of(os.lstat(name, dir_fd=at)) + each.oid
    return folder


def _settle(folder: Folder, now_ns: int) -> None:
    for name, entry in folder.files.items():
        folder.files[name] = settled(entry[: STAMP.size], now_ns) + entry[STAMP.size :]
    for each in folder.folders.values():
        _settle(each, now_ns)


def _empty(at: int) -> None:
    for name in os.listdir(at):
        if stat.S_ISDIR(os.lstat(name, dir_fd=at).st_mode):
            os.chmod(name, 0o700, dir_fd=at)
            with _opened(name, at) as fd:
                _empty(fd)
            os.rmdir(name, dir_fd=at)
        else:
            os.unlink(name, dir_fd=at)


@contextlib.contextmanager
def _opened(name: str, at: int | None) -> Iterator[int]:
    fd = os.open(name, OPEN_FOLDER, dir_fd=at)
    try:
        yield fd
    finally:
        os.close(fd)

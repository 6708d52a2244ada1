"""Writes a loaded tree into an empty folder, and names whatever it cannot bring back.

Each entry is created anew, by a single name, in a folder held open. No path is ever resolved, so no
symlink can lead a write elsewhere, even where the file system takes two names for the same.
"""

import contextlib
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from longhaul.checkpoints.codec import DATA, Content
from longhaul.checkpoints.downloader import Downloader, Wanted
from longhaul.checkpoints.errors import CheckpointError, Damaged
from longhaul.checkpoints.tree import (
    CONVERSATION,
    CREATE_FILE,
    LINK_BYTES,
    OPEN_FOLDER,
    PERMISSIONS,
    File,
    Folder,
    settled,
    stamp_of,
)
from longhaul.checkpoints.tree_loader import DAMAGED
from longhaul_contracts.limits import MIB

_TEXT_BYTES = 8 * MIB


class Missing(NamedTuple):
    """A file or folder that a checkpoint lacks, or has only from an earlier save."""

    # It starts with the part, as in `workspace/app/.env`.
    path: str
    reason: str


class Relocation:
    """Text that names a folder from before a move: a script's first line, or a link's target."""

    def __init__(self, moved: Mapping[Path, Path]) -> None:
        self._new = {bytes(old): bytes(new) for old, new in moved.items() if old != new}
        longest_first = sorted(map(re.escape, self._new), key=len, reverse=True)
        self._old = re.compile(rb"(?:%b)(?![\w.-])" % b"|".join(longest_first))

    def may_change(self, file: File, path: str) -> bool:
        """A conversation may be signed, and git's own files are mended with its help."""
        if not self._new or file.entry.size > _TEXT_BYTES or path.startswith(CONVERSATION):
            return False
        return "/.git/" not in f"{path}/" or "/.git/hooks/" in path

    def of(self, data: bytes) -> bytes:
        if b"\0" in data or not any(each in data for each in self._new):
            return data
        return self._old.sub(lambda found: self._new[found[0]], data)


class Writer:
    def __init__(self, downloader: Downloader, relocation: Relocation) -> None:
        self._downloader, self._relocation = downloader, relocation
        self._datas: Iterator[Content | None] = iter(())
        self.missing: list[Missing] = []

    def write(self, folder: Folder, at: int, path: str) -> None:
        """Leaves `folder` as a scan would find it, so that the next save need not read it all."""
        self._datas = self._downloader.read(DATA, chunks_of(folder))
        self._fill(folder, at, path)
        _settle(folder, time.time_ns())

    def _fill(self, folder: Folder, at: int, path: str) -> None:
        if folder.entry.unsaved:
            self.missing.append(Missing(path, folder.entry.unsaved))
        for name, file in sorted(folder.files.items()):
            is_written = file.entry.has_content and self._file(name, file, at, f"{path}/{name}")
            if why := file.entry.unsaved or ("" if is_written else DAMAGED):
                self.missing.append(Missing(f"{path}/{name}", why))
                del folder.files[name]
        for name, inner in sorted(folder.folders.items()):
            entry = inner.entry
            if entry.unsaved and not (inner.files or inner.folders):
                self.missing.append(Missing(f"{path}/{name}", entry.unsaved))
                del folder.folders[name]
                continue
            with contextlib.suppress(FileExistsError):  # The conversation lies in the home.
                os.mkdir(name, 0o700, dir_fd=at)
            with open_folder(name, at) as fd:
                self._fill(inner, fd, f"{path}/{name}")
                os.fchmod(fd, entry.mode & PERMISSIONS)
                os.utime(fd, ns=(entry.mtime_ns, entry.mtime_ns))

    def _file(self, name: str, file: File, at: int, path: str) -> bool:
        entry, may_change = file.entry, self._relocation.may_change(file, path)
        times = (entry.mtime_ns, entry.mtime_ns)
        if stat.S_ISLNK(entry.mode):
            if not 0 < entry.size <= LINK_BYTES:
                raise Damaged("it holds a symlink that no system could make")
            if (saved := self._whole(file)) is None or b"\0" in saved:
                return False
            target = self._relocation.of(saved) if may_change else saved
            os.symlink(target, name, dir_fd=at)
            os.utime(name, ns=times, dir_fd=at, follow_symlinks=False)
            file.stamp = stamp_of(os.lstat(name, dir_fd=at)) if target == saved else b""
            return True
        fd = os.open(name, CREATE_FILE, 0o600, dir_fd=at)
        try:
            is_whole = is_as_saved = True
            if not may_change:
                is_whole = self._stream(file, fd)
            elif (saved := self._whole(file)) is None:
                is_whole = False
            else:
                _write(fd, data := self._relocation.of(saved), 0)
                is_as_saved = data == saved
            os.fchmod(fd, entry.mode & PERMISSIONS)
            os.utime(fd, ns=times)
            file.stamp = stamp_of(os.fstat(fd)) if is_as_saved else b""
        finally:
            os.close(fd)
        if not is_whole:
            os.unlink(name, dir_fd=at)
        return is_whole

    def _stream(self, file: File, fd: int) -> bool:
        at, is_whole = 0, True
        for piece in file.pieces or ():
            if not piece.id:
                os.ftruncate(fd, at + piece.size)
            elif (data := next(self._datas)) and len(data) == piece.size:
                _write(fd, data, at)
            else:
                is_whole = False
            at += piece.size
        return is_whole

    def _whole(self, file: File) -> bytes | None:
        datas = [next(self._datas) if p.id else bytes(p.size) for p in file.pieces or ()]
        data = b"".join(filter(None, datas))
        return data if len(data) == file.entry.size else None


def chunks_of(folder: Folder) -> Iterator[Wanted]:
    """Files by name and then folders by name, which is the order of a save and of a restore."""
    for _, file in sorted(folder.files.items()):
        for piece in file.pieces or ():
            if piece.id:
                yield Wanted(piece.id, file.entry.sealed, piece.size)
    for _, inner in sorted(folder.folders.items()):
        yield from chunks_of(inner)


def _write(fd: int, data: Content, at: int) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(fd, data[done:], at + done)


def _settle(folder: Folder, now_ns: int) -> None:
    for file in folder.files.values():
        file.stamp = file.stamp and settled(file.stamp, now_ns)
    for each in folder.folders.values():
        _settle(each, now_ns)


def require_empty(places: Iterable[Path]) -> None:
    for place in places:
        if place.is_symlink() or (place.exists() and (place.is_file() or any(place.iterdir()))):
            raise CheckpointError(f"{place} is not an empty folder. Empty it, or choose another.")


@contextlib.contextmanager
def filling(places: Iterable[Path]) -> Iterator[dict[Path, int]]:
    """Opens empty or absent folders, and empties them again if the block fails."""
    require_empty(places := list(dict.fromkeys(places)))
    with contextlib.ExitStack() as folders, contextlib.ExitStack() as undo:
        fds = {}
        for place in places:
            place.mkdir(parents=True, exist_ok=True)
            fds[place] = folders.enter_context(open_folder(str(place), None))
            undo.callback(empty, fds[place])
        yield fds
        undo.pop_all()


def empty(at: int) -> None:
    for name in os.listdir(at):
        remove(name, at)


def remove(name: str, at: int) -> None:
    if stat.S_ISDIR(os.lstat(name, dir_fd=at).st_mode):
        os.chmod(name, 0o700, dir_fd=at)
        with open_folder(name, at) as fd:
            empty(fd)
        os.rmdir(name, dir_fd=at)
    else:
        os.unlink(name, dir_fd=at)


@contextlib.contextmanager
def open_folder(name: str, at: int | None) -> Iterator[int]:
    fd = os.open(name, OPEN_FOLDER, dir_fd=at)
    try:
        yield fd
    finally:
        os.close(fd)

"""Writes what has changed in a tree to a stream, and applies such a stream to the other copy.

A removal is a record like any other, so a stream that breaks off removes nothing more. A file
appears whole or not at all. The receiver trusts no name and no size. Everything here blocks.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import struct
from collections.abc import Iterator
from io import BufferedIOBase
from typing import NamedTuple

from longhaul.runtime.sandboxes.remote.tree import (
    DEPTH,
    DISPUTED,
    PATH_BYTES,
    Known,
    Stamp,
    Tree,
    chunks,
    opened,
    stamp_of,
    writable,
)

# A mode (0 for a removal), a time and the length of the path. A record with no path ends the list.
# A file's content and a link's target follow the path as pieces, of which the last is empty.
RECORD = struct.Struct("!IqH")
PIECE = struct.Struct("!I")
END = RECORD.pack(0, 0, 0)
# The worker asks for a folder's changes, or sends its own, by the folder's number.
REQUEST = struct.Struct("!BH")
PULL, PUSH = range(2)
_PIECE_BYTES = 1 << 20
_RACES = FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError


class Bounds(NamedTuple):
    """The most that a tree may hold, and that one list of changes may bring."""

    size_bytes: int
    entries: int


def send(tree: Tree, stream: BufferedIOBase, heading: bytes = b"") -> bool:
    """Gives whether it wrote a list. With a heading, it writes none that would be empty."""
    found, unreadable = tree.scan()
    gone = [path for path in tree.known if path not in found and not path.startswith(unreadable)]
    changed = [path for path, stamp in found.items() if not tree.is_unchanged(path, stamp)]
    if heading and not (gone or changed):
        return False
    stream.write(heading)
    for path in sorted(gone, reverse=True):
        stream.write(record(path, 0))
        tree.note(path, None)
    for path in changed:
        _send_entry(tree, stream, path, found[path])
    stream.write(END)
    return True


def record(path: str, mode: int, mtime_ns: int = 0) -> bytes:
    if len(name := os.fsencode(path)) > PATH_BYTES:
        raise ValueError(f"a path is over {PATH_BYTES} bytes: {path[:100]!r}")
    return RECORD.pack(mode, mtime_ns, len(name)) + name


def _send_entry(tree: Tree, stream: BufferedIOBase, path: str, stamp: Stamp) -> None:
    digest, is_settled = hashlib.sha256(), stamp.is_settled
    with contextlib.ExitStack() as stack:
        pieces: Iterator[bytes] = iter(())
        try:
            if stat.S_ISREG(stamp.mode):
                file = stack.enter_context(tree.reading(path))
                stamp = Stamp.of(os.fstat(file.fileno()))
                pieces, is_settled = chunks(file, stamp.size), stamp.is_settled
            elif stat.S_ISLNK(stamp.mode):
                with tree.parent(path) as (folder, name):
                    pieces = iter([os.readlink(os.fsencode(name), dir_fd=folder)])
        except OSError:  # It is unreadable, or has just been replaced. The next sync tries again.
            return
        stream.write(record(path, stamp.mode, stamp.mtime_ns))
        for piece in pieces:
            digest.update(piece)
            stream.write(PIECE.pack(len(piece)) + piece)
        stream.write(PIECE.pack(0))
    tree.note(path, Known(stamp, digest.digest(), is_settled))


def exactly(stream: BufferedIOBase, size_bytes: int) -> bytes:
    if len(data := stream.read(size_bytes)) < size_bytes:
        raise EOFError("the list of changes broke off")
    return data


class Receiver:
    """Applies one list. The side that `wins` keeps its own changes, and sends them next."""

    def __init__(self, tree: Tree, stream: BufferedIOBase, bounds: Bounds, *, wins: bool) -> None:
        self._tree, self._stream, self._bounds, self._wins = tree, stream, bounds, wins
        self._size_bytes = self._records = 0

    def run(self) -> None:
        while True:
            mode, mtime_ns, length = RECORD.unpack(exactly(self._stream, RECORD.size))
            if not length:
                return
            path = os.fsdecode(exactly(self._stream, length))
            names = path.split("/")
            if length > PATH_BYTES or len(names) > DEPTH or {"", ".", ".."} & set(names):
                raise ValueError(f"{path[:100]!r} is no path within {self._tree.root}")
            if "\0" in path or (mode and Stamp(mode).is_special):
                raise ValueError(f"{path[:100]!r} is no file, folder or link")
            self._records += 1
            # Every entry may be removed, and as many added.
            if self._records > 2 * self._bounds.entries:
                raise self._too_many()
            pieces = self._pieces(path) if mode else iter(())
            # The winner's commands may be changing the very same names.
            with contextlib.suppress(*_RACES if self._wins else ()):
                is_done = False
                is_done = self._tree.hides(path) or self._apply(path, mode, mtime_ns, pieces)
            if not is_done:
                self._tree.note(path, DISPUTED if self._wins else None)
            for _ in pieces:
                pass
            if mode and self._tree.entries > self._bounds.entries:
                raise self._too_many()

    def _too_many(self) -> ValueError:
        return ValueError(f"{self._tree.root} has over {self._bounds.entries} files (`max_files`)")

    def _pieces(self, path: str) -> Iterator[bytes]:
        most = self._bounds.size_bytes
        total = self._tree.size_bytes - self._tree.known.get(path, DISPUTED).stamp.size
        while length := PIECE.unpack(exactly(self._stream, PIECE.size))[0]:
            total, self._size_bytes = total + length, self._size_bytes + length
            if length > _PIECE_BYTES or max(total, self._size_bytes) > most:
                raise ValueError(f"{self._tree.root} holds over {most} bytes (`max_bytes`)")
            yield exactly(self._stream, length)

    def _apply(self, path: str, mode: int, mtime_ns: int, pieces: Iterator[bytes]) -> bool:
        tree = self._tree
        with contextlib.ExitStack() as stack:
            if (folder := self._way_to(path, stack, make=bool(mode) and not self._wins)) is None:
                if not mode:
                    tree.note(path, None)
                return not mode
            name = path.rpartition("/")[2]
            stack.enter_context(writable(folder))
            if not mode:
                gone = self._yields(path, folder, name) and self._remove(path, folder, name, False)
                if gone:
                    tree.note(path, None)
                return gone
            if stat.S_ISDIR(mode):
                return self._yields(path, folder, name) and self._folder(path, folder, name, mode)
            temporary = f".longhaul-sync-{os.urandom(8).hex()}"
            try:
                digest = _write(temporary, folder, mode, mtime_ns, pieces)
                written, old = stamp_of(temporary, folder), stamp_of(name, folder)
                if not (written and self._yields(path, folder, name)):
                    return False
                in_the_way = old and (old.is_folder or old.is_special)
                if in_the_way and not self._remove(path, folder, name, True):
                    return False
                os.rename(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(temporary, dir_fd=folder)
            # Renaming moves the change time. Anything else is a write that has yet to be sent.
            now = stamp_of(name, folder)
            tree.note(path, Known(now if now and now[:3] == written[:3] else written, digest))
            return True

    def _yields(self, path: str, folder: int, name: str) -> bool:
        return not self._wins or self._tree.is_unchanged(path, stamp_of(name, folder))

    def _remove(self, path: str, folder: int, name: str, replacing: bool) -> bool:
        return self._tree.remove(path, folder, name, whole=replacing and not self._wins)

    def _way_to(self, path: str, stack: contextlib.ExitStack, *, make: bool) -> int | None:
        """Opens the folder that holds it. With `make`, folders replace what is in the way."""
        folder, names = self._tree.descriptor, path.split("/")
        for depth, name in enumerate(names[:-1], 1):
            if not ((stamp := stamp_of(name, folder)) and stamp.is_folder):
                if not make:
                    return None
                with writable(folder):
                    if not self._folder("/".join(names[:depth]), folder, name, 0o755):
                        return None
            folder = stack.enter_context(opened(name, folder))
        return folder

    def _folder(self, path: str, parent: int, name: str, mode: int) -> bool:
        if not ((stamp := stamp_of(name, parent)) and stamp.is_folder):
            if not self._remove(path, parent, name, True):
                return False
            os.mkdir(name, 0o700, dir_fd=parent)
        with opened(name, parent) as folder:
            os.fchmod(folder, mode & 0o777 | 0o500)
            self._tree.note(path, Known(Stamp.of(os.fstat(folder))))
        return True


def _write(name: str, folder: int, mode: int, mtime_ns: int, pieces: Iterator[bytes]) -> bytes:
    digest = hashlib.sha256()
    if stat.S_ISLNK(mode):
        os.symlink(next(pieces, b""), os.fsencode(name), dir_fd=folder)
        return b""
    descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    with os.fdopen(descriptor, "wb") as file:
        for piece in pieces:
            digest.update(piece)
            file.write(piece)
        file.flush()
        # No set-id bits, and never unreadable to its owner.
        os.fchmod(descriptor, mode & 0o777 | 0o400)
        os.utime(descriptor, ns=(mtime_ns, mtime_ns))
    return digest.digest()

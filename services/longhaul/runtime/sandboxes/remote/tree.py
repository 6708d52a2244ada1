"""One side's copy of a folder: what it held at the last sync, and ways in that follow no link.

Paths are relative, and each is opened a name at a time from the folder's own descriptor.
Everything here blocks.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import time
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

PATH_BYTES = 4096
DEPTH = 128
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_READ_BYTES = 1 << 20
# A long path takes the memory of several entries, and counts as that many.
_ENTRY_CHARS = 256
# How long after a write another can still get the same time: on fine clocks, and on coarse ones.
_TICK_NS, _COARSE_TICK_NS, _SECOND_NS = 50_000_000, 2_000_000_000, 1_000_000_000


class Stamp(NamedTuple):
    mode: int
    size: int = 0
    mtime_ns: int = 0
    ctime_ns: int = 0
    inode: int = 0

    @classmethod
    def of(cls, found: os.stat_result) -> Stamp:
        if stat.S_ISDIR(found.st_mode):
            return cls(found.st_mode)
        return cls(found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_special(self) -> bool:
        """A socket, a pipe or a device. It is never sent, replaced or removed."""
        return not (self.is_folder or stat.S_ISREG(self.mode) or stat.S_ISLNK(self.mode))

    @property
    def is_settled(self) -> bool:
        """Whether any write from now on must change it."""
        tick_ns = _TICK_NS if self.ctime_ns % _SECOND_NS else _COARSE_TICK_NS
        return time.time_ns() - self.ctime_ns > tick_ns


class Known(NamedTuple):
    stamp: Stamp
    digest: bytes = b""
    is_settled: bool = False


# Matches nothing, so the next sync sends whatever is there, or that nothing is.
DISPUTED = Known(Stamp(0))


class Tree:
    def __init__(self, root: str, hidden: Sequence[str] = ()) -> None:
        self.root = root
        self.known: dict[str, Known] = {}
        # Totals over `known`.
        self.entries = self.size_bytes = 0
        # Some file systems ignore case.
        self._hidden = {each.casefold() for each in hidden}
        # Held open, so that a worker that was frozen cannot write to its successor's folder.
        self.descriptor = os.open(root, _FOLDER)

    def reopen(self) -> None:
        old, self.descriptor = self.descriptor, os.open(self.root, _FOLDER)
        os.close(old)

    def close(self) -> None:
        os.close(self.descriptor)

    def note(self, path: str, known: Known | None) -> None:
        for sign, each in ((-1, self.known.pop(path, None)), (1, known)):
            if each:
                self.entries += sign * (1 + len(path) // _ENTRY_CHARS)
                self.size_bytes += sign * each.stamp.size
        if known:
            self.known[path] = known

    def hides(self, path: str) -> bool:
        return any(f"{path.casefold()}/".startswith(f"{each}/") for each in self._hidden)

    def scan(self) -> tuple[dict[str, Stamp], tuple[str, ...]]:
        """Every entry, parents first; and the prefixes of the folders that cannot be read."""
        found: dict[str, Stamp] = {}
        unreadable = []

        def walk(parent: int, name: str, prefix: str) -> None:
            if prefix.count("/") >= DEPTH:
                raise ValueError(f"{self.root} has folders more than {DEPTH} deep")
            try:
                with opened(name, parent) as folder:
                    for each in os.listdir(folder):  # noqa: PTH208
                        stamp, path = stamp_of(each, folder), prefix + each
                        if stamp and not stamp.is_special and path.casefold() not in self._hidden:
                            found[path] = stamp
                            if stamp.is_folder:
                                walk(folder, each, f"{path}/")
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                if not prefix:
                    raise
                unreadable.append(prefix)

        walk(self.descriptor, ".", "")
        return found, tuple(unreadable)

    def is_unchanged(self, path: str, stamp: Stamp | None) -> bool:
        """Since the last sync. Where the times leave a doubt, the content decides."""
        if not (known := self.known.get(path)) or not stamp:
            return not known and not stamp
        if stamp == known.stamp and (known.is_settled or not stat.S_ISREG(stamp.mode)):
            return True
        if stamp[:3] != known.stamp[:3] or not stat.S_ISREG(stamp.mode):
            return False
        is_settled, digest = stamp.is_settled, hashlib.sha256()
        try:
            with self.reading(path) as file:
                for chunk in chunks(file, stamp.size):
                    digest.update(chunk)
        except OSError:
            return False
        if digest.digest() == known.digest:
            self.note(path, Known(stamp, known.digest, is_settled))
        return digest.digest() == known.digest

    @contextlib.contextmanager
    def parent(self, path: str) -> Iterator[tuple[int, str]]:
        """The descriptor of the folder that holds it, and its name there."""
        *folders, name = path.split("/")
        with contextlib.ExitStack() as stack:
            folder = self.descriptor
            for each in folders:
                folder = stack.enter_context(opened(each, folder))
            yield folder, name

    def reading(self, path: str) -> BinaryIO:
        with self.parent(path) as (folder, name):
            # A pipe may have taken the file's place, and opening one would wait for ever.
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise FileNotFoundError(path)
        return os.fdopen(descriptor, "rb")

    def remove(self, path: str, folder: int, name: str, *, whole: bool) -> bool:
        """Whether it is gone. Only with `whole` does a folder go with what it holds."""
        if not (stamp := stamp_of(name, folder)):
            return True
        if stamp.is_special or self.hides(path):
            return False
        try:
            if stamp.is_folder and whole:
                with opened(name, folder) as inner, writable(inner):
                    for each in os.listdir(inner):  # noqa: PTH208
                        self.remove(f"{path}/{each}", inner, each, whole=True)
            (os.rmdir if stamp.is_folder else os.unlink)(name, dir_fd=folder)
        except OSError:
            return False
        self.note(path, None)
        return True


def stamp_of(name: str, folder: int) -> Stamp | None:
    try:
        return Stamp.of(os.stat(name, dir_fd=folder, follow_symlinks=False))
    except FileNotFoundError:
        return None


def chunks(file: BinaryIO, size_bytes: int) -> Iterator[bytes]:
    """No more than that, however fast the file grows."""
    while size_bytes and (chunk := file.read(min(size_bytes, _READ_BYTES))):
        size_bytes -= len(chunk)
        yield chunk


@contextlib.contextmanager
def opened(name: str, parent: int) -> Iterator[int]:
    folder = os.open(name, _FOLDER, dir_fd=parent)
    try:
        yield folder
    finally:
        os.close(folder)


@contextlib.contextmanager
def writable(folder: int) -> Iterator[None]:
    """Some tools leave read-only folders."""
    if (mode := os.fstat(folder).st_mode) & stat.S_IWUSR:
        yield
        return
    os.fchmod(folder, mode | stat.S_IWUSR)
    try:
        yield
    finally:
        os.fchmod(folder, mode)

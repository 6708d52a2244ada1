"""Reads the files that a scan found changed, and turns them and their folders into chunks."""

import contextlib
import errno
import os
import stat
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import TypeVar

import msgspec
from msgspec.structs import replace
from pyfastcdc import FastCDC

from longhaul.checkpoints.codec import CHUNK_BYTES, DATA, TREE
from longhaul.checkpoints.scanner import GONE, UNREADABLE, opened
from longhaul.checkpoints.tree import (
    NO_FOLDER,
    OPEN_FILE,
    Entry,
    File,
    Folder,
    Piece,
    entry_of,
    settled,
    stamp_of,
)
from longhaul.checkpoints.uploader import Uploader
from longhaul_contracts.limits import KIB

Row = TypeVar("Row", Entry, Piece)

_READ_ATTEMPTS = 4
_UNSTEADY = "it kept changing while it was read"
# A page ends, within these bounds, at a row whose hash is a multiple of the last number.
_LEAST_ROWS, _MOST_ROWS, _SPREAD = 8, 128, 16
_NAMED_PATHS = 100

_LEAST_BYTES = 128 * KIB
_USUAL_BYTES = 512 * KIB
_WINDOW_BYTES = 2 * CHUNK_BYTES
# A piece below this size costs more to keep track of than to store again.
_SLIVER_BYTES = 4 * KIB


class TreeBuilder:
    def __init__(self, uploader: Uploader) -> None:
        self._uploader = uploader
        # A .git folder changed after it was listed, so a ref may name an object that was missed.
        self.is_torn = False

    def folder(
        self, name: str, at: int | None, folder: Folder, old: Folder | None, in_git: bool = False
    ) -> None:
        """`name` is a path if there is no open folder for it to be in."""
        if folder.is_recorded:
            return
        old, in_git = old or NO_FOLDER, in_git or name == ".git"
        with contextlib.ExitStack() as stack:
            fd = None if folder.entry.unsaved else stack.enter_context(opened(name, at))
            if fd is None:
                self.is_torn |= in_git and not folder.entry.unsaved
                folder.files, folder.folders = {}, {}
            else:
                for each in sorted(n for n, file in folder.files.items() if file.pieces is None):
                    listed = folder.files.pop(each)
                    if file := self._file(each, fd, listed, old.files.get(each)):
                        folder.files[each], file.has_links = file, listed.has_links
                    self.is_torn |= in_git and not (file and _is_as_listed(file, listed))
                for each in sorted(n for n, f in folder.folders.items() if not f.is_recorded):
                    self.folder(each, fd, folder.folders[each], old.folders.get(each), in_git)
        self.listing(folder)

    def listing(self, folder: Folder) -> None:
        """For a folder whose content is all recorded."""
        files, inner = folder.files.values(), folder.folders.values()
        entries = [each.entry for each in files] + [each.entry for each in inner]
        entries.sort(key=attrgetter("name"))
        sealed, pages = folder.entry.sealed, _pages(entries, lambda each: zlib.crc32(each.name))
        top, height = self._gather([Piece(self._put(e, sealed), len(e)) for e in pages], sealed)
        folder.entry = replace(folder.entry, id=top.id, size=top.size, height=height)
        folder.size = sum(each.entry.size for each in files) + sum(each.size for each in inner)
        folder.has_links = any(e.has_links for e in files) or any(e.has_links for e in inner)
        folder.count = len(entries) + sum(each.count for each in inner)
        unsaved = [(os.fsdecode(each.name), each.unsaved) for each in entries if each.unsaved]
        for name, each in folder.folders.items():
            unsaved += [(f"{name}/{path}", why) for path, why in each.unsaved]
        folder.unsaved, folder.is_recorded = tuple(unsaved[:_NAMED_PATHS]), True

    def _file(self, name: str, at: int, listed: File, old: File | None) -> File | None:
        """None if it is gone."""
        entry = listed.entry
        old = old if old and old.entry.sealed == entry.sealed else None
        try:
            if stat.S_ISLNK(entry.mode):
                return self._link(name, at, listed)
            with opened(name, at, OPEN_FILE) as fd:
                return None if fd is None else self._content(name, fd, entry, old)
        except PermissionError:
            return _unsaved(entry, old, UNREADABLE)

    def _link(self, name: str, at: int, listed: File) -> File | None:
        try:
            target = os.fsencode(os.readlink(name, dir_fd=at))
        except OSError as error:
            if error.errno in GONE:
                return None
            raise
        piece = Piece(self._uploader.put(DATA, target, listed.entry.sealed), len(target))
        return self._recorded(listed.entry, settled(listed.stamp, time.time_ns()), (piece,))

    def _content(self, name: str, fd: int, entry: Entry, old: File | None) -> File | None:
        """What the file held at one moment: it stood still, or two readings in a row agree."""
        found, status = None, os.fstat(fd)
        if not stat.S_ISREG(status.st_mode):
            return None
        for _ in range(_READ_ATTEMPTS):
            started_ns, before, stamp = time.time_ns(), found, stamp_of(status)
            earlier = before or (old and old.pieces) or ()
            found = _cut(self._uploader, fd, status.st_size, entry.sealed, earlier)
            latest = os.fstat(fd)
            is_whole = sum(each.size for each in found) == status.st_size
            if is_whole and (stamp_of(latest) == stamp or found == before):
                entry = entry_of(name, status, entry.sealed)
                return self._recorded(entry, settled(stamp, started_ns), found)
            # Of a file that grows, it is enough that what was read still holds.
            status = status if latest.st_size > status.st_size else latest
        return _unsaved(entry, old, _UNSTEADY)

    def _recorded(self, entry: Entry, stamp: bytes, found: tuple[Piece, ...]) -> File:
        top, height = self._gather(found, entry.sealed)
        return File(replace(entry, id=top.id, size=top.size, height=height), stamp, found)

    def _gather(self, level: Sequence[Piece], sealed: bool) -> tuple[Piece, int]:
        height = 0
        while len(level) > 1:
            pages, height = _pages(level, lambda each: zlib.crc32(each.id)), height + 1
            level = [Piece(self._put(e, sealed), sum(each.size for each in e)) for e in pages]
        return level[0] if level else Piece(b"", 0), height

    def _put(self, page: Sequence[Row], sealed: bool) -> bytes:
        children = list(dict.fromkeys(each.id for each in page if each.id))
        return self._uploader.put(TREE, msgspec.msgpack.encode(page), sealed, children)


def _unsaved(entry: Entry, old: File | None, why: str) -> File:
    if old:
        return File(replace(old.entry, unsaved=why), b"", old.pieces)
    return File(replace(entry, size=0, unsaved=why), b"", ())


def _is_as_listed(file: File, listed: File) -> bool:
    return (file.entry.mtime_ns, file.entry.size) == (listed.entry.mtime_ns, listed.entry.size)


def _pages(rows: Sequence[Row], hashed: Callable[[Row], int]) -> Iterator[Sequence[Row]]:
    start = 0
    for end, row in enumerate(rows, 1):
        count = end - start
        if count == _MOST_ROWS or (count >= _LEAST_ROWS and not hashed(row) % _SPREAD):
            yield rows[start:end]
            start = end
    if start < len(rows):
        yield rows[start:]


def _cut(
    uploader: Uploader, fd: int, size: int, sealed: bool, earlier: Sequence[Piece]
) -> tuple[Piece, ...]:
    """Cuts a file into pieces where its content says, so that an edit changes only those around it.

    The file's first `size` bytes, or as many as it still has.

    It begins with the `earlier` pieces that still hold, so a file that is appended to costs what
    was added. Short ones are merged into what follows as that outgrows them, which keeps them few.
    """
    pieces = list(_unchanged(uploader, fd, size, sealed, earlier))
    at = sum(each.size for each in pieces)
    while (
        at < size
        and pieces
        and pieces[-1].size < min(_LEAST_BYTES, _SLIVER_BYTES + 2 * (size - at))
    ):
        at -= pieces.pop().size
    while at < size:
        if size - at > _LEAST_BYTES and (hole := _hole(fd, at, size)) >= _LEAST_BYTES:
            found = [Piece(b"", hole)]
        else:
            datas = _split(os.pread(fd, min(size - at, _WINDOW_BYTES), at))
            found = [Piece(uploader.put(DATA, each, sealed), len(each)) for each in datas]
        if not found:
            break
        pieces += found
        at += sum(each.size for each in found)
    return tuple(pieces)


def _unchanged(
    uploader: Uploader, fd: int, size: int, sealed: bool, earlier: Sequence[Piece]
) -> Iterator[Piece]:
    at = 0
    for piece in earlier:
        if at + piece.size > size:
            return
        if not piece.id:
            if _hole(fd, at, size) < piece.size:
                return
        elif not uploader.put_if(piece.id, os.pread(fd, piece.size, at), sealed):
            return
        yield piece
        at += piece.size


def _split(window: bytes) -> Iterator[bytes]:
    if len(window) <= _LEAST_BYTES:
        yield from [window] if window else []
        return
    chunker = FastCDC(_USUAL_BYTES, min_size=_LEAST_BYTES, max_size=CHUNK_BYTES)
    for each in chunker.cut_buf(window):
        # A full window's end makes the last cut, and not the content.
        if each.offset + each.length < _WINDOW_BYTES:
            yield bytes(each.data)


def _hole(fd: int, at: int, size: int) -> int:
    """How many bytes from there on take no room on the disk."""
    try:
        return min(os.lseek(fd, at, os.SEEK_DATA), size) - at
    except OSError as error:
        is_to_the_end = error.errno == errno.ENXIO
        return max(0, min(os.fstat(fd).st_size, size) - at) if is_to_the_end else 0

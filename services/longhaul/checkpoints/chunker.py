"""Cuts a file into pieces where its content says, so that an edit changes only those around it."""

import errno
import os
from collections.abc import Iterator, Sequence

from pyfastcdc import FastCDC

from longhaul.checkpoints.codec import CHUNK_BYTES, DATA
from longhaul.checkpoints.tree import Piece
from longhaul.checkpoints.uploader import Uploader
from longhaul_contracts.limits import KIB

_LEAST_BYTES = 128 * KIB
_USUAL_BYTES = 512 * KIB
_WINDOW_BYTES = 4 * CHUNK_BYTES
# A piece below this size costs more to keep track of than to store again.
_SLIVER_BYTES = 4 * KIB


def cut(
    uploader: Uploader, fd: int, size: int, sealed: bool, earlier: Sequence[Piece]
) -> tuple[Piece, ...]:
    """The file's first `size` bytes, or as many as it still has.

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
            window = os.pread(fd, min(size - at, _WINDOW_BYTES), at)
            datas = _split(window, is_last=len(window) < _WINDOW_BYTES)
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


def _split(window: bytes, is_last: bool) -> list[bytes]:
    if len(window) <= _LEAST_BYTES:
        return [window] if window else []
    chunker = FastCDC(_USUAL_BYTES, min_size=_LEAST_BYTES, max_size=CHUNK_BYTES)
    datas = [bytes(each.data) for each in chunker.cut_buf(window)]
    # The window's end made the last cut, and not the content.
    return datas if is_last else datas[:-1]


def _hole(fd: int, at: int, size: int) -> int:
    """How many bytes from there on take no room on the disk."""
    try:
        return min(os.lseek(fd, at, os.SEEK_DATA), size) - at
    except OSError as error:
        is_to_the_end = error.errno == errno.ENXIO
        return max(0, min(os.fstat(fd).st_size, size) - at) if is_to_the_end else 0

"""A checkpoint's tree: as it is stored, and as a worker remembers it.

A folder's listing is cut into pages, and a file into pieces, each of which is a chunk. Where there
are several, further chunks list those, until one is left: an entry names that one, and says how
high above the pages or pieces it stands. All cuts depend on content, so a change rewrites only the
chunks on its way to the root, however big the file or the folder.
"""

import hashlib
import os
import stat
import struct
from dataclasses import dataclass, field
from typing import Annotated, Literal

import msgspec

Part = Literal["conversation", "home", "workspace"]
CONVERSATION: Part = "conversation"
HOME: Part = "home"
WORKSPACE: Part = "workspace"

MAX_DEPTH = 200
# Never setuid or setgid: a restored file may belong to another user than the saved one did.
PERMISSIONS = 0o777
KINDS = (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK)
LINK_BYTES = 4095
CREATE_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Opening a FIFO would otherwise wait for a writer.
OPEN_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY

# Mode, size, mtime, ctime, inode.
_STAMP = struct.Struct("=IQdqQ")
_SECOND_NS = 10**9
_MOST = 2**63 - 1

Size = Annotated[int, msgspec.Meta(ge=0, le=_MOST)]
ChunkId = Annotated[bytes, msgspec.Meta(max_length=32)]


class Piece(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """So many bytes of a file, or entries of a folder. With no id, it is a hole."""

    id: ChunkId
    size: Size


class Entry(msgspec.Struct, array_like=True, frozen=True, gc=False):
    name: bytes
    mode: Annotated[int, msgspec.Meta(ge=0, le=0o177777)]
    mtime_ns: Annotated[int, msgspec.Meta(ge=-_MOST, le=_MOST)]
    size: Size = 0
    id: ChunkId = b""
    height: Annotated[int, msgspec.Meta(ge=0, le=64)] = 0
    # Its chunks, and so all below it, are encrypted.
    sealed: bool = False
    # Why it could not be saved. Any content that it has is from an earlier save.
    unsaved: str = ""

    @property
    def has_content(self) -> bool:
        return bool(self.id or not self.unsaved)


@dataclass(slots=True)
class File:
    """Or a symlink. Until it is recorded, its entry has no content."""

    entry: Entry
    # Empty if it has to be read again at the next scan.
    stamp: bytes = b""
    # None until it is recorded.
    pieces: tuple[Piece, ...] | None = None
    # It has other names too.
    has_links: bool = False


@dataclass(slots=True)
class Folder:
    """Once recorded it never changes, so the next tree can share it."""

    entry: Entry
    files: dict[str, File] = field(default_factory=dict)
    folders: dict[str, "Folder"] = field(default_factory=dict)
    is_recorded: bool = False
    # Of all below it: the bytes, the entries, and each path that is unsaved, with the reason.
    size: int = 0
    count: int = 0
    unsaved: tuple[tuple[str, str], ...] = ()
    has_links: bool = False
    # What the scan found to hold inside it.
    scope: object = None
    _digest: bytes = b""

    def record_as(self, old: "Folder") -> None:
        """For one that holds just what `old` does."""
        entry = self.entry
        self.entry = msgspec.structs.replace(old.entry, mode=entry.mode, mtime_ns=entry.mtime_ns)
        self.size, self.count, self.unsaved = old.size, old.count, old.unsaved
        self.has_links, self._digest, self.is_recorded = old.has_links, old._digest, True

    def digest(self) -> bytes:
        """Stands for the names, modes and content of all below it that is not sealed."""
        if not self._digest:
            found = [(each.entry, each.entry.id) for each in self.files.values()]
            found += [(f.entry, f.digest()) for f in self.folders.values() if not f.entry.sealed]
            rows = sorted((e.name, e.mode, content) for e, content in found if not e.sealed)
            self._digest = hashlib.sha256(msgspec.msgpack.encode(rows)).digest()
        return self._digest


def have_same_content(one: File | None, other: File | None) -> bool:
    """And mode. Both must be there."""
    return bool(one and other and (one.entry.mode, one.pieces) == (other.entry.mode, other.pieces))


def empty_folder(name: str = "", sealed: bool = False) -> Folder:
    return Folder(Entry(os.fsencode(name), stat.S_IFDIR | 0o755, 0, sealed=sealed))


# Stands for a folder that was not there. Nothing may be added to it.
NO_FOLDER = empty_folder()


def entry_of(name: str, status: os.stat_result, sealed: bool) -> Entry:
    mode = stat.S_IFMT(status.st_mode) | status.st_mode & PERMISSIONS
    mtime_ns = max(-_MOST, min(status.st_mtime_ns, _MOST))
    size = 0 if stat.S_ISDIR(mode) else status.st_size
    return Entry(os.fsencode(name), mode, mtime_ns, size, sealed=sealed)


def stamp_of(status: os.stat_result) -> bytes:
    return _STAMP.pack(
        status.st_mode, status.st_size, status.st_mtime, status.st_ctime_ns, status.st_ino
    )


def settled(stamp: bytes, now_ns: int) -> bytes:
    """The stamp, or none if a write in the same tick of the file system's clock could repeat it."""
    ctime_ns = _STAMP.unpack(stamp)[3]
    tick_ns = _SECOND_NS // 20 if ctime_ns % _SECOND_NS else 2 * _SECOND_NS
    return stamp if ctime_ns < now_ns - tick_ns else b""

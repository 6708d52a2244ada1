"""The files of one moment, with what is needed to notice cheaply that one has changed."""

import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

CONVERSATION = "conversation"
WORKSPACE = "workspace"
MAX_DEPTH = 200
# Never setuid or setgid: a restored file may belong to another user than the saved one did.
PERMISSIONS = 0o777
OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Opening a FIFO would otherwise wait for a writer.
OPEN_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY

# Mode, size, mtime, ctime, inode.
STAMP = struct.Struct("=IQdqQ")
_SECOND_NS = 10**9


@dataclass(frozen=True)
class Limits:
    max_bytes: int
    max_files: int
    keep_ignored: Sequence[str] = ()
    # Folders of the workspace that no rule from above can ignore.
    roots: Sequence[str] = ()


@dataclass(slots=True)
class Folder:
    mode: int = 0o755
    # A file's or symlink's stamp, followed by its object id once that is known.
    files: dict[str, bytes] = field(default_factory=dict)
    folders: dict[str, "Folder"] = field(default_factory=dict)
    # Empty until the folder is recorded.
    oid: bytes = b""
    # Of the files directly inside.
    size: int = 0
    # Only for a folder whose files never change in place.
    stamp: bytes = b""
    # A crowded folder's tree object, kept in memory so that the next can be patched from it.
    tree: bytes = b""

    def plain(self) -> tuple[Any, ...]:
        folders = {name: each.plain() for name, each in self.folders.items()}
        return self.mode, self.files, folders, self.oid, self.size, self.stamp

    @classmethod
    def from_plain(cls, plain: tuple[Any, ...]) -> "Folder":
        mode, files, folders, *rest = plain
        return cls(mode, files, {name: cls.from_plain(f) for name, f in folders.items()}, *rest)


def stamp_of(status: os.stat_result) -> bytes:
    return STAMP.pack(
        status.st_mode, status.st_size, status.st_mtime, status.st_ctime_ns, status.st_ino
    )


def settled(stamp: bytes, now_ns: int) -> bytes:
    """The stamp, spoilt if a write in the same tick of the file system's clock could repeat it."""
    mode, size, _, ctime_ns, _ = STAMP.unpack(stamp)
    tick_ns = _SECOND_NS // 20 if ctime_ns % _SECOND_NS else 2 * _SECOND_NS
    return stamp if ctime_ns < now_ns - tick_ns else STAMP.pack(mode, size, 0, -1, 0)

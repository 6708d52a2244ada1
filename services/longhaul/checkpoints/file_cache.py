"""A worker's cache of a session's tree, kept while the session is away. It saves reading files."""

import contextlib
import os
import zlib
from pathlib import Path

import msgspec

from longhaul.checkpoints.tree import Entry, File, Folder, Piece


class _Folder(msgspec.Struct, array_like=True):
    entry: Entry
    files: list[tuple[Entry, bytes, tuple[Piece, ...] | None, bool]]
    folders: list["_Folder"]


def write_cache(path: Path, key_id: str | None, root: Folder) -> None:
    data = msgspec.msgpack.encode((key_id, _plain(root)))
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, exist_ok=True)
        path.write_bytes(zlib.crc32(data).to_bytes(4) + data)


def read_cache(path: Path, key_id: str | None) -> Folder | None:
    """Its files are recorded, and its folders are not."""
    with contextlib.suppress(OSError, msgspec.DecodeError):
        data = path.read_bytes()
        if zlib.crc32(data[4:]).to_bytes(4) == data[:4]:
            under, root = msgspec.msgpack.decode(data[4:], type=tuple[str | None, _Folder])
            return _folder(root) if under == key_id else None
    return None


def _plain(folder: Folder) -> _Folder:
    files = [(e.entry, e.stamp, e.pieces, e.has_links) for e in folder.files.values()]
    return _Folder(folder.entry, files, [_plain(each) for each in folder.folders.values()])


def _folder(plain: _Folder) -> Folder:
    return Folder(
        plain.entry,
        {os.fsdecode(each[0].name): File(*each) for each in plain.files},
        {os.fsdecode(each.entry.name): _folder(each) for each in plain.folders},
    )

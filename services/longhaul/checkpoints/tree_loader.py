"""Reads a stored tree's listings into memory, a level at a time, and checks every name in them."""

import os
import stat
from collections.abc import Iterator, Sequence
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from longhaul.checkpoints.codec import CHUNK_BYTES, TREE
from longhaul.checkpoints.downloader import Downloader, Wanted
from longhaul.checkpoints.errors import Damaged
from longhaul.checkpoints.manifest import Manifest
from longhaul.checkpoints.tree import (
    KINDS,
    MAX_DEPTH,
    PERMISSIONS,
    Entry,
    File,
    Folder,
    Piece,
    empty_folder,
)

Row = TypeVar("Row", Entry, Piece)

DAMAGED = "its stored copy is damaged or missing"
LOCKED = "it is encrypted under a key that is not in secret_keys"

_NAME_BYTES = 255
# A tree can name the same listing over and over, so a small one could fill the worker's memory.
_MOST_ROWS = 10_000_000


class Loader:
    """Whatever cannot be read becomes an entry that is `unsaved`, with no content."""

    def __init__(self, downloader: Downloader) -> None:
        self._downloader = downloader
        self._room = _MOST_ROWS

    def root(self, manifest: Manifest) -> Folder:
        """With its parts, which are yet to be loaded."""
        root = Folder(replace(empty_folder().entry, id=bytes.fromhex(manifest.root)))
        self.level([root])
        if root.entry.unsaved:
            raise Damaged("its listing is damaged, or it has been thinned")
        return root

    def all_below(self, folders: Sequence[Folder]) -> None:
        for _ in range(MAX_DEPTH + 3):
            if not folders:
                return
            self.level(folders)
            self.pieces([file for each in folders for file in each.files.values()])
            folders = [inner for each in folders for inner in each.folders.values()]
        raise Damaged(f"its folders nest over {MAX_DEPTH} deep")

    def level(self, folders: Sequence[Folder]) -> None:
        """Lists these folders. Their files are left with no `pieces`, and their folders empty."""
        pages = self._leaves(folders)
        wanted = [Wanted(p.id, f.entry.sealed) for f in folders for p in pages[id(f)] if p.id]
        rows = self._rows(wanted, Entry)
        for folder in folders:
            for page in [next(rows) for each in pages[id(folder)] if each.id]:
                if page is None:
                    folder.entry = replace(folder.entry, unsaved=DAMAGED)
                for entry in page or ():
                    _add(folder, entry)

    def pieces(self, files: Sequence[File]) -> None:
        leaves = self._leaves(files)
        for file in files:
            file.pieces = tuple(each for each in leaves[id(file)] if each.size)
            is_too_big = any(each.id and each.size > CHUNK_BYTES for each in file.pieces)
            if is_too_big or sum(each.size for each in file.pieces) != file.entry.size:
                raise Damaged(f"the pieces of {os.fsdecode(file.entry.name)!r} do not add up")

    def _leaves(self, nodes: Sequence[File | Folder]) -> dict[int, list[Piece]]:
        """Each node's pages or pieces, by its `id()`."""
        for node in nodes:
            is_empty_folder = isinstance(node, Folder) and not (node.entry.id or node.entry.unsaved)
            if node.entry.sealed and not (is_empty_folder or self._downloader.can_unseal):
                _lose(node, LOCKED)
        found = {id(each): [Piece(each.entry.id, each.entry.size)] for each in nodes}
        for height in range(max((each.entry.height for each in nodes), default=0), 0, -1):
            tall = [each for each in nodes if each.entry.height >= height]
            rows = self._rows(
                [Wanted(p.id, n.entry.sealed) for n in tall for p in found[id(n)]], Piece
            )
            for node in tall:
                pages = [next(rows) for _ in found[id(node)]]
                found[id(node)] = [piece for page in pages for piece in page or ()]
                if None in pages:
                    _lose(node, DAMAGED)
                    found[id(node)] = []
        return found

    def _rows(self, wanted: list[Wanted], kind: type[Row]) -> Iterator[list[Row] | None]:
        decoder = msgspec.msgpack.Decoder(list[kind])  # type: ignore[valid-type]
        for data in self._downloader.read(TREE, wanted):
            try:
                rows: list[Row] | None = None if data is None else decoder.decode(data)
            except msgspec.DecodeError as error:
                raise Damaged(f"a listing is malformed ({error})") from error
            self._room -= len(rows or ())
            if self._room < 0:
                raise Damaged(f"it lists over {_MOST_ROWS:,} files and pieces")
            yield rows


def _lose(node: File | Folder, why: str) -> None:
    node.entry = replace(node.entry, id=b"", size=0, height=0, unsaved=why)


def _add(folder: Folder, entry: Entry) -> None:
    """Only an entry that is safe to create: a single new name in its folder."""
    raw, name = entry.name, os.fsdecode(entry.name)
    is_plain = 0 < len(raw) <= _NAME_BYTES and b"/" not in raw and b"\0" not in raw
    is_taken = name in (".", "..") or name in folder.files or name in folder.folders
    if is_taken or not is_plain or entry.mode & ~PERMISSIONS not in KINDS:
        raise Damaged(f"it holds the unsafe entry {name[:80]!r}")
    if stat.S_ISDIR(entry.mode):
        folder.folders[name] = Folder(entry)
    else:
        folder.files[name] = File(entry)

"""Reads the files that a scan found changed, and turns them and their folders into git objects."""

import os
import stat
from pathlib import Path

from longhaul.checkpoints.errors import CheckpointError
from longhaul.checkpoints.packs import PackWriter
from longhaul.checkpoints.scanning import GONE, Scan, opened
from longhaul.checkpoints.snapshot import (
    OPEN_FILE,
    PERMISSIONS,
    STAMP,
    Folder,
    settled,
    stamp_of,
)
from longhaul.checkpoints.trees import Entry, encode_tree

_READ_ATTEMPTS = 5
_CROWDED_FILES = 1000
_PATCHED_ENTRIES = 16


class Recording:
    def __init__(self, scan: Scan, pack: PackWriter) -> None:
        self._scan, self._pack = scan, pack
        # A .git folder changed after it was listed, so a ref may name an object that was missed.
        self.torn = False

    def run(self, places: dict[str, Path], old: Folder) -> None:
        for name, place in places.items():
            self._folder(str(place), None, str(place), self._scan.root.folders[name], old, name)
        self._tree(self._scan.root, old)

    def _folder(
        self, name: str, at: int | None, path: str, folder: Folder, above: Folder, key: str
    ) -> None:
        if folder.oid:
            return
        old = above.folders.get(key) or Folder()
        with opened(name, at, path) as fd:
            if fd is None:
                folder.files, folder.folders, folder.stamp = {}, {}, b""
                self.torn |= "/.git/" in path
            else:
                for each in [n for n, entry in folder.files.items() if len(entry) == STAMP.size]:
                    self._file(each, fd, f"{path}/{each}", folder, old)
                for each, inner in folder.folders.items():
                    self._folder(each, fd, f"{path}/{each}", inner, old, each)
        self._tree(folder, old)

    def _file(self, name: str, at: int, path: str, folder: Folder, old: Folder) -> None:
        listed, before = folder.files[name], old.files.get(name, b"")[STAMP.size :]
        mode, size, *_ = STAMP.unpack(listed)
        if stat.S_ISLNK(mode):
            found = self._link(name, at, listed)
        else:
            found = self._content(name, at, path, size, before)
        if found:
            folder.files[name] = settled(found[0], self._scan.started_ns) + found[1]
        else:
            del folder.files[name]
        if not found or found[0] != listed:
            folder.stamp = b""
            self.torn |= "/.git/" in path

    def _link(self, name: str, at: int, listed: bytes) -> tuple[bytes, bytes] | None:
        try:
            target = os.fsencode(os.readlink(name, dir_fd=at))
        except OSError as error:
            if error.errno in GONE:
                return None
            raise
        self._scan.grow(len(target) - STAMP.unpack(listed)[1])
        return listed, self._pack.add(b"blob", target)

    def _content(
        self, name: str, at: int, path: str, size: int, before: bytes
    ) -> tuple[bytes, bytes] | None:
        with opened(name, at, path, OPEN_FILE) as fd:
            for _ in range(_READ_ATTEMPTS):
                if fd is None or not stat.S_ISREG((status := os.fstat(fd)).st_mode):
                    return None
                self._scan.grow(status.st_size - size)
                size = status.st_size
                if oid := self._pack.add_file(fd, size, before):
                    return stamp_of(status), oid
        raise CheckpointError(f"{path!r} keeps shrinking as it is read. Add it to .gitignore.")

    def _tree(self, folder: Folder, old: Folder) -> None:
        tree = _patched(folder, old) or encode_tree(
            _entry(folder, name) for name in (*folder.folders, *folder.files)
        )
        folder.oid = self._pack.add(b"tree", tree)
        folder.tree = tree if len(folder.files) >= _CROWDED_FILES else b""


def _entry(folder: Folder, name: str) -> Entry:
    if inner := folder.folders.get(name):
        return stat.S_IFDIR | inner.mode, name, inner.oid
    file = folder.files[name]
    mode = STAMP.unpack_from(file)[0]
    mode = stat.S_IFLNK if stat.S_ISLNK(mode) else stat.S_IFREG | mode & PERMISSIONS
    return mode, name, file[STAMP.size :]


def _patched(folder: Folder, old: Folder) -> bytes | None:
    """The old tree with a few entries replaced, if the names are all as they were."""
    tree, known = old.tree, old.files
    if (
        not tree
        or folder.files.keys() != known.keys()
        or folder.folders.keys() != old.folders.keys()
    ):
        return None
    changed = [name for name, file in folder.files.items() if file != known[name]]
    changed += [name for name in folder.folders if _entry(folder, name) != _entry(old, name)]
    if len(changed) > _PATCHED_ENTRIES:
        return None
    for name in changed:
        before = encode_tree([_entry(old, name)])
        if tree.count(before) != 1:  # It is also the end of another entry.
            return None
        tree = tree.replace(before, encode_tree([_entry(folder, name)]))
    return tree

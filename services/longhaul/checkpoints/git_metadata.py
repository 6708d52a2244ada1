"""Reads what a workspace's repositories track and exclude, without running git in them."""

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from longhaul.checkpoints.tree import OPEN_FILE, stamp_of
from longhaul_contracts.limits import MIB

_TEXT_BYTES = MIB
_INDEX_BYTES = 256 * MIB
_PATH_BYTES = 4096
_WORKTREE = re.compile(r"\s*worktree\s*=\s*(.+?)\s*", re.I)
_SHA256 = re.compile(r"objectformat\s*=\s*sha256", re.I)


class RepositoryCache:
    """Remembers the rules that a scan took from outside the folders that they apply to."""

    def __init__(self) -> None:
        self._known: dict[str, Repository] = {}
        self._in_use: set[str] = set()
        self._lines: dict[str, list[str]] = {}

    def at(self, root: str, top: str) -> "Repository":
        """`top` is the folder around it that its files may lead into."""
        self._in_use.add(root)
        if known := self._known.get(root):
            known.refresh()
        return known or self._known.setdefault(root, Repository(root, top))

    def lines(self, path: str) -> list[str]:
        self._lines[path] = lines(path)
        return self._lines[path]

    def have_changed(self) -> bool:
        """Whether a name that has not changed may now be ignored, or no longer be."""
        changed = [self._known[root].refresh() for root in self._in_use]
        return any(changed) or any(lines(path) != old for path, old in self._lines.items())

    def forget(self) -> None:
        """Before a scan of everything, which will ask again for those that are still there."""
        self._known = {root: self._known[root] for root in self._in_use}
        self._in_use, self._lines = set(), {}


class Repository:
    def __init__(self, root: str, top: str) -> None:
        self._root, self._top = root, os.path.realpath(top)
        self.excludes: list[str] = []
        # The linked worktrees that lie inside this one, each as the parts of a relative path.
        self.worktrees: list[tuple[str, ...]] = []
        # The stamp of the index and the paths in it, once a scan has had to know.
        self._index: tuple[bytes, set[str]] | None = None
        self.refresh()

    def refresh(self) -> bool:
        """Gives whether its rules have changed."""
        root, before = self._root, (self.excludes, self.worktrees, self._index and self._index[1])
        self._git = git_folder(root)
        self._shared = _follow(self._git, lines(f"{self._git}/commondir")[0])
        # The agent writes these files, and the worker can read more than the agent may.
        known = (self._top, *linked_from(root))
        info = os.path.realpath(f"{self._shared}/info")
        if not all(
            any(map(PurePosixPath(e).is_relative_to, known))
            for e in (self._git, self._shared, info)
        ):
            self._git = self._shared = info = os.devnull
        self.excludes, self.worktrees = lines(f"{info}/exclude"), self._worktrees()
        self._index = self._index and self._read_index()
        return before != (self.excludes, self.worktrees, self._index and self._index[1])

    def tracks(self, path: str) -> bool:
        """Whether the index holds the path or, if it ends in a slash, anything below it."""
        self._index = self._index or self._read_index()
        return path[len(self._root) + 1 :] in self._index[1]

    def _worktrees(self) -> list[tuple[str, ...]]:
        try:
            names = os.listdir(f"{self._git}/worktrees")  # noqa: PTH208
        except (OSError, ValueError):
            return []
        found = []
        for folder in (f"{self._git}/worktrees/{name}" for name in names):
            path = PurePosixPath(
                os.path.normpath(PurePosixPath(folder, lines(f"{folder}/gitdir")[0]))
            )
            if path.name == ".git" and path.parent.is_relative_to(self._root):
                found.append(path.parent.relative_to(self._root).parts)
        return found

    def _read_index(self) -> tuple[bytes, set[str]]:
        try:
            stamp = stamp_of(os.lstat(f"{self._git}/index"))
            shared = [n for n in os.listdir(self._git) if n.startswith("sharedindex.")]  # noqa: PTH208
        except (OSError, ValueError):
            return b"", set()
        if self._index and self._index[0] == stamp:
            return self._index
        oid_bytes = 32 if any(map(_SHA256.search, lines(f"{self._shared}/config"))) else 20
        paths = set()
        for name in ("index", *shared):
            for path in _entries(_read(f"{self._git}/{name}", _INDEX_BYTES), oid_bytes):
                paths.add(path)
                while (path := path.rpartition("/")[0]) and f"{path}/" not in paths:
                    paths.add(f"{path}/")
        return stamp, paths


def linked_from(root: str) -> list[str]:
    """For a linked worktree or a submodule: its git folder, and last the one that has its objects.

    Whoever can write a .git file can name any folder in it, so the folder must name `root` too.
    """
    git, root = git_folder(root), os.path.realpath(root)
    if PurePosixPath(git).is_relative_to(root):
        return []
    shared, kind = str(PurePosixPath(git).parent.parent), PurePosixPath(git).parent.name
    if kind == "worktrees" and _follow(git, lines(f"{git}/gitdir")[0]) == f"{root}/.git":
        return [git, shared] if lines(f"{shared}/HEAD")[0] else []
    named = (found[1] for each in lines(f"{git}/config") if (found := _WORKTREE.fullmatch(each)))
    return [git] if any(_follow(git, each) == root for each in named) else []


def is_in_index(file: Path) -> bool:
    """Whether git holds it as it is. To forge that takes knowing what it holds."""
    top = next((each for each in file.parents if os.path.lexists(each / ".git")), None)
    if not (top and (data := _read(str(file), _TEXT_BYTES))):
        return False
    index = _read(f"{git_folder(str(top))}/index", _INDEX_BYTES)
    blob = b"blob %d\0%b" % (len(data), data)
    return any(hashlib.new(name, blob).digest() in index for name in ("sha1", "sha256"))


def git_folder(root: str) -> str:
    """In a submodule or a linked worktree, .git is a file that names the real one."""
    return _follow(root, lines(f"{root}/.git")[0].removeprefix("gitdir: ") or ".git")


def _follow(folder: str, path: str) -> str:
    return os.path.realpath(PurePosixPath(folder, path.rstrip("\r").partition("\0")[0]))


def lines(path: str, folder: int | None = None) -> list[str]:
    return os.fsdecode(_read(path, _TEXT_BYTES, folder).removeprefix(b"\xef\xbb\xbf")).split("\n")


def _read(path: str, most: int, folder: int | None = None) -> bytes:
    """Nothing, unless it is a regular file that can be read."""
    try:
        status = os.lstat(path, dir_fd=folder)
        if not stat.S_ISREG(status.st_mode):
            return b""
        with os.fdopen(os.open(path, OPEN_FILE, dir_fd=folder), "rb") as file:
            return file.read(min(most, status.st_size)) or b""
    except (OSError, ValueError):
        return b""


def _entries(index: bytes, oid_bytes: int) -> Iterator[str]:
    """The paths in an index of version 2, 3 or 4 (see gitformat-index), as far as it is sound."""
    if not index.startswith(b"DIRC"):
        return
    compressed, start, path = index[4:8] == b"\0\0\0\4", 12, b""
    try:
        for _ in range(int.from_bytes(index[8:12])):
            flags = start + 40 + oid_bytes
            at, kept = flags + (4 if index[flags] & 0x40 else 2), 0
            if compressed:
                dropped = index[at] & 0x7F
                while index[at] & 0x80 and dropped < _PATH_BYTES:
                    at += 1
                    dropped = (dropped + 1) << 7 | index[at] & 0x7F
                at, kept = at + 1, max(0, len(path) - dropped)
            end = index.index(0, at, at + _PATH_BYTES - kept)
            path = path[:kept] + index[at:end]
            start = end + 1 if compressed else start + ((end - start + 8) & ~7)
            yield os.fsdecode(path)
    except (IndexError, ValueError):
        return

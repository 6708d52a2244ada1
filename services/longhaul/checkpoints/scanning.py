"""Lists what a checkpoint keeps, and holds it to the limits, before any of it is read.

Every step is relative to an open folder and follows no symlink, so a process that is still running
cannot swap a folder for a way out of the workspace.
"""

import contextlib
import errno
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from stat import S_ISDIR, S_ISLNK, S_ISREG

from longhaul.checkpoints.errors import CheckpointError, Oversize
from longhaul.checkpoints.ignoring import Rules
from longhaul.checkpoints.job import Job
from longhaul.checkpoints.repository import Indexes, Repository, lines
from longhaul.checkpoints.snapshot import (
    CONVERSATION,
    MAX_DEPTH,
    OPEN_FOLDER,
    PERMISSIONS,
    STAMP,
    WORKSPACE,
    Folder,
    Limits,
    settled,
    stamp_of,
)

# A path was removed or became something else since it was listed.
GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO, errno.EINVAL)


@dataclass(frozen=True)
class _Scope:
    """Where the scan is, and what decides there whether a name is kept."""

    path: str
    ignore: Rules
    keep: Rules
    depth: int = 0
    repository: Repository | None = None
    # On the way to the conversation, the only paths to follow.
    only: tuple[tuple[str, ...], ...] | None = None
    # In the conversation, a .git folder or a folder that `keep` names, no ignore rule counts.
    everything: bool = False
    ignored: bool = False
    in_git: bool = False
    in_objects: bool = False
    roots: tuple[tuple[str, ...], ...] = ()


class Scan:
    def __init__(self, job: Job, limits: Limits, indexes: Indexes, enclosed: bool) -> None:
        self._enclosed = enclosed
        self._job, self._limits, self._indexes = job, limits, indexes
        self._count = self._size = 0
        self.indexes: Indexes = {}
        self.root = Folder()
        self.started_ns = time.time_ns()

    def run(
        self,
        home: Path,
        conversation: Sequence[str],
        workspace: Path | None,
        old: Folder,
    ) -> None:
        wanted, none = tuple(PurePosixPath(each).parts for each in conversation), Rules()
        if any(not each or each[0].startswith("/") or ".." in each for each in wanted):
            raise ValueError(f"The conversation's paths must lie inside the home: {conversation}")
        scopes = {CONVERSATION: _Scope(str(home), none, none, only=wanted, everything=True)}
        if workspace:
            roots = tuple(PurePosixPath(each).parts for each in self._limits.roots)
            own = _Scope(str(workspace), none, none.plus(self._limits.keep_ignored), roots=roots)
            scopes[WORKSPACE] = self._in_repository(own) if self._enclosed else own
        for name, scope in scopes.items():
            folder = self.root.folders[name] = Folder()
            if os.path.islink(scope.path):  # noqa: PTH114
                raise CheckpointError(f"{scope.path} is a symlink. Put the folder itself there.")
            with opened(scope.path, None, scope.path) as fd:
                if fd is not None:
                    self._fill(fd, folder, old.folders.get(name) or Folder(), scope)
        self.grow(0)

    def _in_repository(self, scope: _Scope) -> _Scope:
        """With the rules of the repository around the folder, unless that ignores the folder."""
        folder = Path(scope.path)
        root = next((each for each in folder.parents if os.path.lexists(each / ".git")), None)
        if not root:
            return scope
        repository = Repository(str(root), self._indexes, self.indexes)
        ignore = Rules().plus(repository.excludes())
        for name in folder.relative_to(root).parts:
            ignore = ignore.plus(lines(f"{root}/.gitignore"))
            if ignore.verdict(name, True):
                return scope
            root, ignore = root / name, ignore.inside(name)
        return replace(scope, repository=repository, ignore=ignore)

    def grow(self, size: int) -> None:
        self._size += size
        if self._size > self._limits.max_bytes:
            raise self._oversize(f"{self._limits.max_bytes:,} bytes (checkpoint_bytes)", True)

    def _fill(self, fd: int, folder: Folder, old: Folder, scope: _Scope) -> None:
        self._job.check()
        if scope.depth > MAX_DEPTH:
            raise Oversize(f"Folders nest over {MAX_DEPTH} deep in {scope.path!r}. Remove them.")
        names = os.listdir(fd) if scope.only is None else list({each[0] for each in scope.only})
        if not scope.everything:
            scope = self._with_rules(fd, names, scope)
        left_out = _left_out(scope, names)
        files, known, inner, changed, size = folder.files, old.files, [], False, 0
        room = self._limits.max_files - self._count
        # This loop is most of a save's time.
        for name in names:
            try:
                status = os.lstat(name, dir_fd=fd)
            except FileNotFoundError:
                continue
            except PermissionError as error:
                raise unreadable(f"{scope.path}/{name}") from error
            mode = status.st_mode
            if not S_ISREG(mode):
                if S_ISDIR(mode):
                    inner.append(name)
                if not S_ISLNK(mode):
                    continue
            if name in left_out and not _rescued(scope, name):
                continue
            stamp, entry = stamp_of(status), known.get(name, b"")
            if not entry.startswith(stamp):
                entry, changed = stamp, True
            files[name] = entry
            size += status.st_size
            if len(files) > room:
                break
        folder.size = size
        self._add(len(files), folder.size)
        # Objects last: git writes them before the refs that need them.
        for name in sorted(inner, key=lambda each: each == "objects"):
            objects = scope.in_git and name == "objects" and {"HEAD", "config"} <= files.keys()
            if within := _within(scope, name, objects):
                self._enter(fd, name, folder, old.folders.get(name) or Folder(), within, scope)
        if not changed and len(files) == len(known) and _outline(folder) == _outline(old):
            folder.oid, folder.tree = old.oid, old.tree

    def _enter(
        self, at: int, name: str, parent: Folder, old: Folder, scope: _Scope, outer: _Scope
    ) -> None:
        if scope.ignored and not os.access(name, os.R_OK | os.X_OK, dir_fd=at):
            return
        with opened(name, at, scope.path) as fd:
            if fd is None:
                return
            status = os.fstat(fd)
            folder = parent.folders[name] = Folder(status.st_mode & PERMISSIONS)
            # Loose objects come and go but never change, so their folder's stamp speaks for them.
            loose = outer.in_objects and len(name) == 2
            if loose and old.stamp == stamp_of(status):
                parent.folders[name] = old
                self._add(len(old.files), old.size)
            else:
                self._fill(fd, folder, old, scope)
                if loose and not folder.folders:
                    folder.stamp = settled(stamp_of(status), self.started_ns)
        if (scope.ignored or scope.only) and not (folder.files or folder.folders):
            del parent.folders[name]
        else:
            self._add(1, 0)

    def _with_rules(self, fd: int, names: list[str], scope: _Scope) -> _Scope:
        if ".git" in names and (not scope.ignored or _tracked(scope, scope.path)):
            repository = Repository(scope.path, self._indexes, self.indexes)
            ignore = Rules().plus(repository.excludes())
            scope = replace(scope, repository=repository, ignore=ignore, ignored=False)
            # An agent's worktrees are commonly ignored. In a folder of the user's they stay put.
            if not self._enclosed:
                scope = replace(scope, roots=(*scope.roots, *repository.worktrees()))
        if ".gitignore" in names and not scope.ignored:
            scope = replace(scope, ignore=scope.ignore.plus(lines(".gitignore", fd)))
        return scope

    def _add(self, count: int, size: int) -> None:
        self._count += count
        self._size += size
        if self._count > self._limits.max_files:
            raise self._oversize(f"{self._limits.max_files:,} files (checkpoint_files)", False)

    def _oversize(self, limit: str, by_size: bool) -> Oversize:
        _, path = _heaviest(self.root, by_size, 2)
        return Oversize(
            f"The session's files are over the limit of {limit}. The biggest is {path!r}: "
            "remove it, add it to .gitignore, or raise the limit."
        )


def _left_out(scope: _Scope, names: list[str]) -> set[str]:
    """Which of these names would not be kept as files."""
    if scope.only is not None:
        return {each for each in names if (each,) not in scope.only}
    if scope.everything:
        return {each for each in names if each.endswith(".lock")} if scope.in_git else set()
    return set(names) if scope.ignored else scope.ignore.named(names)


def _rescued(scope: _Scope, name: str) -> bool:
    """Whether an ignored file is kept all the same."""
    if scope.everything:
        return False
    if name == ".git" and not scope.ignored:
        return True
    return scope.keep.verdict(name, False) or _tracked(scope, f"{scope.path}/{name}")


def _tracked(scope: _Scope, path: str) -> bool:
    return scope.repository is not None and scope.repository.tracks(path)


def _within(scope: _Scope, name: str, in_objects: bool) -> _Scope | None:
    """The scope of an inner folder, or None if nothing in it can be kept."""
    path, depth, ignore, keep = f"{scope.path}/{name}", scope.depth + 1, scope.ignore, scope.keep
    if scope.only is not None and (name,) not in scope.only:
        only = tuple(each[1:] for each in scope.only if each[0] == name)
        return replace(scope, path=path, depth=depth, only=only)
    in_git = scope.in_git or name == ".git"
    if scope.everything or (in_git and not scope.ignored) or keep.verdict(name, True):
        return _Scope(
            path, ignore, keep, depth, everything=True, in_git=in_git, in_objects=in_objects
        )
    roots, keep = tuple(each[1:] for each in scope.roots if each[:1] == (name,)), keep.inside(name)
    ignored = () not in roots and (scope.ignored or bool(ignore.verdict(name, True)))
    if ignored and not (keep or roots or _tracked(scope, f"{path}/") or _tracked(scope, path)):
        return None
    return _Scope(
        path, ignore.inside(name), keep, depth, scope.repository, ignored=ignored, roots=roots
    )


def _outline(folder: Folder) -> dict[str, tuple[int, bytes]]:
    return {name: (each.mode, each.oid) for name, each in folder.folders.items()}


def _heaviest(folder: Folder, by_size: bool, at_least: int) -> tuple[int, str]:
    """A folder's weight, and the deepest path in it that has most of its own parent's."""
    inner = [(*_heaviest(f, by_size, at_least - 1), name) for name, f in folder.folders.items()]
    if by_size:
        inner += [(STAMP.unpack_from(entry)[1], "", name) for name, entry in folder.files.items()]
    total = sum(each[0] for each in inner) + (0 if by_size else len(folder.files) + 1)
    weight, rest, name = max(inner, default=(0, "", ""))
    named = 2 * weight > total or (at_least > 0 and weight * len(inner) * 2 > total)
    return total, f"{name}/{rest}".rstrip("/") if named else ""


def unreadable(path: str) -> CheckpointError:
    return CheckpointError(f"{path!r} cannot be read. Change its mode, or add it to .gitignore.")


@contextlib.contextmanager
def opened(name: str, at: int | None, path: str, flags: int = OPEN_FOLDER) -> Iterator[int | None]:
    """The open folder or file, or None if it is gone."""
    fd = None
    try:
        fd = os.open(name, flags, dir_fd=at)
    except PermissionError as error:
        raise unreadable(path) from error
    except OSError as error:
        if error.errno not in GONE:
            raise
    try:
        yield fd
    finally:
        if fd is not None:
            os.close(fd)

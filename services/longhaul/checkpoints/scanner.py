"""Lists what a checkpoint keeps, before any of it is read, sharing all that has not changed.

Every step is relative to an open folder and follows no symlink, so a process that is still running
cannot swap a folder for a way out of the workspace.
"""

import contextlib
import errno
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISDIR, S_ISLNK, S_ISREG

from msgspec.structs import replace

from longhaul.checkpoints.errors import CheckpointError, Oversize
from longhaul.checkpoints.git_metadata import RepositoryCache
from longhaul.checkpoints.gitignore import IgnoreRules
from longhaul.checkpoints.scope import Scope, paths_of
from longhaul.checkpoints.threads import Job
from longhaul.checkpoints.tree import (
    CONVERSATION,
    HOME,
    MAX_DEPTH,
    NO_FOLDER,
    OPEN_FOLDER,
    WORKSPACE,
    Entry,
    File,
    Folder,
    Part,
    empty_folder,
    entry_of,
    stamp_of,
)
from longhaul.checkpoints.watcher import Changes, Watch

# A path was removed or became something else since it was listed.
GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO, errno.EINVAL)

UNREADABLE = "it cannot be read"
_TOO_DEEP = f"folders nest over {MAX_DEPTH} deep there"


@dataclass(frozen=True)
class Limits:
    max_bytes: int
    max_files: int


@dataclass(frozen=True)
class Sources:
    """What a checkpoint is taken from. Without a `home` or a `workspace`, it has no such part."""

    # The home, or a masked copy of it, and the paths in there that hold the conversation.
    conversation: Path
    conversation_paths: Sequence[str]
    home: Path | None = None
    # Paths in the home that are never kept. A file's name may be a pattern.
    credential_paths: Sequence[str] = ()
    workspace: Path | None = None
    # Paths in the workspace that are never kept.
    private_paths: Sequence[str] = ()
    # Folders of the workspace that no rule from above can ignore.
    roots: Sequence[str] = ()
    # Patterns of ignored files that are treated like any other.
    keep_ignored: Sequence[str] = ()
    # Set for a folder of the user's own, whose ignored files are left out. It may be part of a
    # repository above it, whose rules then count.
    limits: Limits | None = None

    @property
    def places(self) -> dict[Part, Path]:
        given = {CONVERSATION: self.conversation, HOME: self.home, WORKSPACE: self.workspace}
        return {part: path for part, path in given.items() if path}


class Scan:
    def __init__(
        self, job: Job, sources: Sources, watch: Watch, repositories: RepositoryCache
    ) -> None:
        self._job, self._sources = job, sources
        self._watch, self._repositories = watch, repositories
        self._count = self._size = 0
        self._limits: Limits | None = None
        self._top = NO_FOLDER
        # A file has changed that has other names, which the watch is not told of.
        self._met_link = False

    def run(self, part: Part, old: Folder | None) -> Folder:
        """`old` is the part as it was last saved or restored."""
        place, old = self._sources.places[part], old or NO_FOLDER
        if place.is_symlink():
            raise CheckpointError(f"{place} is a symlink. Put the folder itself there.")
        entry = empty_folder(part, sealed=part == HOME).entry
        with opened(str(place), None) as fd:
            if fd is None:
                return Folder(replace(entry, sealed=False))
            if part == CONVERSATION:
                return self._part(fd, part, entry, old, None)
            changes, is_all = self._watch.changes(part, fd, place)
            _doubt(old, changes)
            if is_all and not (part == WORKSPACE and self._repositories.have_changed()):
                self._met_link = False
                folder = self._part(fd, part, entry, old, changes)
                # A ref that was listed just now may name objects that came after `changes`.
                if not (self._met_link or self._watch.has_git_changed(part)):
                    return folder
            return self._part(fd, part, entry, old, None)

    def _part(
        self, fd: int, part: Part, entry: Entry, old: Folder, changes: Changes | None
    ) -> Folder:
        self._count = self._size = 0
        self._limits = self._sources.limits if part == WORKSPACE else None
        self._top = Folder(entry)
        is_whole = changes is None or old.scope is None
        if is_whole and part == WORKSPACE:
            self._repositories.forget()
        return self._fill(fd, self._top, old, self._scope(part), None if is_whole else changes)

    def _scope(self, part: Part) -> Scope:
        sources, path = self._sources, str(self._sources.places[part])
        conversation = paths_of(sources.conversation_paths)
        if any(not each or each[0].startswith("/") or ".." in each for each in conversation):
            raise ValueError(f"The conversation must lie inside the home: {conversation}")
        if part == CONVERSATION:
            return Scope(path, (part,), only=conversation, uniform=True)
        if part == HOME:
            without = (*conversation, *paths_of(sources.credential_paths))
            return Scope(path, (part,), without=without, uniform=True, sealed=True)
        keep, roots = IgnoreRules().plus(sources.keep_ignored), paths_of(sources.roots)
        without, is_users = paths_of(sources.private_paths), bool(sources.limits)
        scope = Scope(path, (part,), keep=keep, without=without, roots=roots, is_users=is_users)
        return scope.under_repository(self._repositories) if scope.is_users else scope

    def _fill(
        self, fd: int, folder: Folder, old: Folder, scope: Scope, changes: Changes | None
    ) -> Folder:
        """Gives the folder, with `old`'s content if nothing in it has changed."""
        self._job.check()
        has_new_rules = changes and any(changes.get(n, {}) is None for n in (".git", ".gitignore"))
        if changes is None or has_new_rules or not isinstance(old.scope, Scope):
            self._watch.add(fd, scope.names)
            names = os.listdir(fd) if scope.only is None else list({n[0] for n in scope.only})
            scope, changes = scope.with_rules(fd, names, self._repositories), None
        else:
            names, scope = list(changes), old.scope
            folder.files, folder.folders = old.files.copy(), old.folders.copy()
            for name in names:
                was = folder.files.pop(name, None) or folder.folders.pop(name, None)
                self._met_link |= bool(was and was.has_links and changes[name] is None)
        folder.scope = scope
        inner = self._list(fd, folder, old, scope, names)
        if self._limits:
            kept = folder.folders.values()
            size = sum(each.entry.size for each in folder.files.values())
            count = len(folder.files) + len(inner) + sum(1 + each.count for each in kept)
            self._grow(count, size + sum(each.size for each in kept))
        # Objects last: git writes them before the refs that need them.
        for name in sorted(inner, key=lambda each: each == "objects"):
            if within := scope.within(name):
                entry = entry_of(name, inner[name], within.sealed)
                before = old.folders.get(name, NO_FOLDER)
                self._enter(fd, name, folder, entry, before, within, changes and changes[name])
        if old.is_recorded and old.entry.sealed == folder.entry.sealed and _alike(folder, old):
            folder.record_as(old)
        return folder

    def _list(
        self, fd: int, folder: Folder, old: Folder, scope: Scope, names: list[str]
    ) -> dict[str, os.stat_result]:
        """Adds the files among these names, and gives the folders."""
        left_out, sealed = scope.sort(names)
        files, known, inner = folder.files, old.files, {}
        # This loop is most of a full scan's time.
        for name in names:
            try:
                status = os.lstat(name, dir_fd=fd)
            except FileNotFoundError:
                continue
            if S_ISDIR(status.st_mode):
                inner[name] = status
            elif name not in left_out and (S_ISREG(status.st_mode) or S_ISLNK(status.st_mode)):
                file, stamp, is_sealed = known.get(name), stamp_of(status), name in sealed
                if not file or file.stamp != stamp or file.entry.sealed != is_sealed:
                    file = File(entry_of(name, status, is_sealed), stamp, None, status.st_nlink > 1)
                    self._met_link |= file.has_links
                files[name] = file
        return inner

    def _enter(
        self,
        at: int,
        name: str,
        parent: Folder,
        entry: Entry,
        old: Folder,
        scope: Scope,
        changes: Changes | None,
    ) -> None:
        if len(scope.names) > MAX_DEPTH:
            parent.folders[name] = _unsaved(entry, _TOO_DEEP)
            return
        try:
            with opened(name, at) as fd:
                if fd is None:
                    return
                folder = parent.folders[name] = Folder(entry)
                self._fill(fd, folder, old, scope, changes)
        except PermissionError:
            folder = _unsaved(entry, "" if scope.ignored and scope.is_users else UNREADABLE)
        is_on_the_way = scope.only is not None or (scope.ignored and scope.is_users)
        parent.folders[name] = folder
        if is_on_the_way and not (folder.files or folder.folders or folder.entry.unsaved):
            del parent.folders[name]

    def _grow(self, count: int, size: int) -> None:
        assert self._limits
        self._count += count
        self._size += size
        if by_size := self._size > self._limits.max_bytes:
            limit = f"{self._limits.max_bytes:,} bytes (checkpoint_bytes)"
        elif self._count > self._limits.max_files:
            limit = f"{self._limits.max_files:,} files (checkpoint_files)"
        else:
            return
        path = _heaviest(self._top, by_size, 1)[1].partition(".git/")
        # Nothing inside a .git can safely be removed by hand.
        advice = "" if path[1] or path[0].endswith(".git") else "add it to .gitignore, or "
        raise Oversize(
            f"The folder is over the limit of {limit}. The biggest part is "
            f"{(path[0] + path[1]).rstrip('/') or '.'!r}: {advice}raise the limit."
        )


def _doubt(folder: Folder, changes: Changes) -> None:
    """Has these files read again, since a write through a mapping may leave a stamp as it was."""
    for name, inner in changes.items():
        if name in folder.files:
            folder.files[name].stamp = b""
        elif inner and name in folder.folders:
            _doubt(folder.folders[name], inner)


def _unsaved(entry: Entry, why: str) -> Folder:
    return Folder(replace(entry, unsaved=why, sealed=entry.sealed and bool(why)))


def _alike(folder: Folder, old: Folder) -> bool:
    sizes = [(len(each.files), len(each.folders)) for each in (folder, old)]
    if old.entry.unsaved or sizes[0] != sizes[1]:
        return False
    # What the scan has entered comes last, and is likeliest to differ.
    return all(
        each.is_recorded and each.entry == old.folders.get(name, NO_FOLDER).entry
        for name, each in reversed(folder.folders.items())
    ) and all(each is old.files.get(name) for name, each in reversed(folder.files.items()))


def _heaviest(folder: Folder, by_size: bool, at_least: int) -> tuple[int, str]:
    """A folder's weight, and the deepest path in it that has most of its own parent's."""
    inner = [(*_heaviest(f, by_size, at_least - 1), name) for name, f in folder.folders.items()]
    if by_size:
        inner += [(file.entry.size, "", name) for name, file in folder.files.items()]
    total = sum(each[0] for each in inner) + (0 if by_size else len(folder.files) + 1)
    weight, rest, name = max(inner, default=(0, "", ""))
    named = 2 * weight > total or (at_least > 0 and weight * len(inner) * 2 > total)
    return total, f"{name}/{rest}".rstrip("/") if named else ""


@contextlib.contextmanager
def opened(name: str, at: int | None, flags: int = OPEN_FOLDER) -> Iterator[int | None]:
    """The open folder or file, or None if it is gone."""
    fd = None
    try:
        fd = os.open(name, flags, dir_fd=at)
    except OSError as error:
        if error.errno not in GONE:
            raise
    try:
        # Another session may work in a folder above, and have put a link on the way.
        is_checked = fd is not None and at is None and sys.platform == "linux"
        if is_checked and Path(f"/proc/self/fd/{fd}").readlink() != Path(name):
            raise CheckpointError(f"{name} has been moved, or lies behind a link. Put it back.")
        yield fd
    finally:
        if fd is not None:
            os.close(fd)

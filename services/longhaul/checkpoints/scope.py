"""Decides, folder by folder, which names a checkpoint keeps in clear, seals or leaves out."""

import fnmatch
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Self

from longhaul.checkpoints.git_metadata import Repository, RepositoryCache, lines
from longhaul.checkpoints.gitignore import IgnoreRules

Paths = tuple[tuple[str, ...], ...]

_NO_RULES = IgnoreRules()


@dataclass(frozen=True)
class Scope:
    """Where a scan is, and what holds there."""

    path: str
    # From the checkpoint's root: the part, and then each folder's name.
    names: tuple[str, ...]
    ignore: IgnoreRules = _NO_RULES
    # What is kept in clear although it is ignored.
    keep: IgnoreRules = _NO_RULES
    repository: Repository | None = None
    # On the way to the conversation, the only paths to follow.
    only: Paths | None = None
    without: Paths = ()
    # Folders that no rule from above can ignore.
    roots: Paths = ()
    # No ignore rule counts here or below: all is sealed, or all is in clear.
    uniform: bool = False
    sealed: bool = False
    # The folder is ignored, but something in it is tracked or kept.
    ignored: bool = False
    in_git: bool = False
    # In a folder of the user's own, what is ignored is left out rather than sealed.
    is_users: bool = False

    def under_repository(self, repositories: RepositoryCache) -> Self:
        """With the rules of the repository around the folder, unless that ignores the folder."""
        folder = Path(self.path)
        root = next((each for each in folder.parents if os.path.lexists(each / ".git")), None)
        if not root:
            return self
        repository = repositories.at(str(root), str(root))
        ignore = _NO_RULES.plus(repository.excludes)
        for name in folder.relative_to(root).parts:
            ignore = ignore.plus(repositories.lines(f"{root}/.gitignore"))
            if ignore.verdict(name, True):
                return self
            root, ignore = root / name, ignore.inside(name)
        return replace(self, repository=repository, ignore=ignore)

    def with_rules(self, fd: int, names: Collection[str], repositories: RepositoryCache) -> Self:
        """With those that the folder itself brings."""
        scope = self
        if self.uniform:
            return scope
        if ".git" in names and (not self.ignored or self._tracks(self.path)):
            repository = repositories.at(self.path, self.path.rsplit("/", len(self.names) - 1)[0])
            ignore = _NO_RULES.plus(repository.excludes)
            scope = replace(scope, repository=repository, ignore=ignore, ignored=False)
            # An agent's worktrees are commonly ignored. In a folder of the user's they stay put.
            if not self.is_users:
                scope = replace(scope, roots=(*scope.roots, *repository.worktrees))
        if ".gitignore" in names and not scope.ignored:
            scope = replace(scope, ignore=scope.ignore.plus(lines(".gitignore", fd)))
        return scope

    def sort(self, names: list[str]) -> tuple[set[str], set[str]]:
        """Of these names, taken as files: those that are left out, and those that are sealed."""
        if self.only is not None:
            return {each for each in names if (each,) not in self.only}, set()
        if self.uniform:
            patterns = (each[0] for each in self.without if len(each) == 1)
            left_out = {name for each in patterns for name in fnmatch.filter(names, each)}
            if self.in_git:
                left_out.update(each for each in names if each.endswith(".lock"))
            return left_out, set(names) if self.sealed else set()
        suspects = names if self.ignored else self.ignore.named(names)
        ignored = {each for each in suspects if not self._is_rescued(each)}
        never = {each[0] for each in self.without if len(each) == 1}
        return (ignored | never, set()) if self.is_users else (never, ignored)

    def within(self, name: str) -> "Scope | None":
        """The scope of an inner folder, or None if nothing in it is kept."""
        path, names = f"{self.path}/{name}", (*self.names, name)
        if self.only is not None and (name,) not in self.only:
            return replace(self, path=path, names=names, only=_inside(self.only, name))
        if (name,) in self.without:
            return None
        in_git = self.in_git or name == ".git"
        if self.uniform or (in_git and not self.ignored) or self.keep.verdict(name, True):
            without = _inside(self.without, name)
            return Scope(
                path, names, without=without, uniform=True, sealed=self.sealed, in_git=in_git
            )
        roots, keep = _inside(self.roots, name), self.keep.inside(name)
        ignored = () not in roots and (self.ignored or bool(self.ignore.verdict(name, True)))
        if ignored and not (keep or roots or self._tracks(f"{path}/") or self._tracks(path)):
            sealed = Scope(path, names, uniform=True, sealed=True, in_git=in_git)
            return None if self.is_users else sealed
        ignore = self.ignore.inside(name)
        return replace(
            self,
            path=path,
            names=names,
            ignore=ignore,
            keep=keep,
            roots=roots,
            ignored=ignored,
            without=_inside(self.without, name),
        )

    def _is_rescued(self, name: str) -> bool:
        if name == ".git" and not self.ignored:
            return True
        return self.keep.verdict(name, False) or self._tracks(f"{self.path}/{name}")

    def _tracks(self, path: str) -> bool:
        return self.repository is not None and self.repository.tracks(path)


def paths_of(relative: Sequence[str]) -> Paths:
    return tuple(PurePosixPath(each).parts for each in relative)


def _inside(paths: Paths, name: str) -> Paths:
    return tuple(each[1:] for each in paths if each[:1] == (name,))

"""Tells the session's own commits from those of others."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from longhaul.runtime.repositories.git import Git, lines

# Past this many, the newest are enough to judge by.
_MOST = "--max-count=50000"
# A reflog's words for a commit that was made here, and not merely checked out or fetched.
_MADE = re.compile(
    r"(commit|cherry-pick|revert|am)\b(?!: fast-forward)"
    r"|[^:]*\((pick|reword|edit|squash|fixup|continue|merge)\):|[^:]*: Merge made"
)


@dataclass(frozen=True)
class Commits:
    """Those under one tip that are new to the session's branch."""

    own: list[str] = field(default_factory=list)
    # What the session's commits are built on, or have merged.
    bases: list[str] = field(default_factory=list)
    # Someone else's commit that the tip stands on. One that the session has merged is not that.
    foreign: str | None = None


@dataclass(frozen=True)
class History:
    git: Git
    # The address that the session commits under, as every other session does too.
    committer: str
    # Whether nobody else works in this repository.
    is_private: bool
    # The commits that the branch starts from, has already, or may take in.
    known: Sequence[str]

    async def under(self, tip: str | None) -> Commits:
        if not tip or tip in self.known:
            return Commits()
        log = ("log", _MOST, "--no-show-signature", "--format=%H %P%x00%ce", tip, "--not")
        parents, committers = {}, {}
        for line in filter(None, (await self.git.run(*log, *self.known, "--")).split("\n")):
            ids, _, committer = line.partition("\0")
            commit, *parents[ids.partition(" ")[0]] = ids.split()
            committers[commit] = committer
        ours = {each for each in parents if committers[each] == self.committer}
        own = ours.intersection(await self.unpublished(tip, self.known)) if ours else set()
        if doubtful := (parents.keys() if self.is_private else ours) - own:
            own |= doubtful & await self._made_here()
        first: str | None = tip
        while first in own:
            first = next(iter(parents[first]), None)
        bases = {each for commit in own for each in parents[commit]} - own
        return Commits(sorted(own), sorted(bases), first if first in parents else None)

    async def unpublished(self, tip: str, published: Sequence[str]) -> list[str]:
        """The commits under the tip that `origin` is not known to have, newest first."""
        given = lines([tip, *(f"^{each}" for each in published)])
        found = await self.git.run(
            "rev-list", _MOST, "--stdin", "--not", "--remotes=origin", "--", input=given
        )
        return found.split()

    async def touched(self, commits: Sequence[str]) -> set[str]:
        if not commits:
            return set()
        names = ("--no-commit-id", "--name-only", "-r", "--root", "-z")
        return set(await self.git.fields("diff-tree", "--stdin", *names, input=lines(commits)))

    async def _made_here(self) -> set[str]:
        log = ("log", "--walk-reflogs", "--no-show-signature", "--format=%H %gs", "--all")
        entries = (each.partition(" ") for each in (await self.git.run(*log)).split("\n"))
        return {commit for commit, _, action in entries if _MADE.match(action)}

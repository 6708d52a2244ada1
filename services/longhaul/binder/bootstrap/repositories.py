"""Finds what is wrong with a bootstrap's repositories, before any of it reaches git or the log."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from longhaul.core import git_remotes
from longhaul_contracts.bootstrap import Repository

_NOT_A_REF = "must be a valid git ref name that does not start with -"


def faults(repositories: Sequence[Repository]) -> Iterator[tuple[str, str]]:
    """Each field at fault, and why. No URL is quoted, since it may hold a secret."""
    roots: dict[PurePosixPath, int] = {}
    for index, each in enumerate(repositories):
        field, root = f"repositories.{index}", PurePosixPath(each.root)
        if (first := roots.setdefault(root, index)) != index:
            yield f"{field}.root", f"is also the root of repositories.{first}"
        if each.url is not None:
            if why := git_remotes.url_fault(each.url):
                yield f"{field}.url", why
            if root.is_absolute():
                yield f"{field}.url", "needs a relative root; a user's folder is never cloned into"
        if each.ref and each.ref != "HEAD" and not git_remotes.is_ref_name(each.ref):
            yield f"{field}.ref", _NOT_A_REF
        if each.push and not git_remotes.is_ref_name(each.push.branch):
            yield f"{field}.push.branch", _NOT_A_REF
        if each.cache_key and not each.setup:
            yield f"{field}.cacheKey", "needs a setup, whose result it would share"
        for at, pattern in enumerate(each.cache_key or ()):
            if pattern.startswith("/"):
                yield f"{field}.cacheKey.{at}", "must be relative to the root"

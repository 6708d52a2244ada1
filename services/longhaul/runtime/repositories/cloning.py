"""Clones a repository into its root, whole or not at all."""

import asyncio
import os
import shutil
from dataclasses import replace
from pathlib import Path

from longhaul.runtime import linkless
from longhaul.runtime.repositories.git import Git
from longhaul.runtime.repositories.remotes import Remote

# Where the work began: a branch that has not moved from here is not worth pushing.
START = "refs/longhaul/start"
# Inside the root, which is the one place that every sandbox can write to.
_DRAFT = ".longhaul-clone"


def tracking(branch: str) -> str:
    return f"refs/remotes/origin/{branch}"


def contents(root: Path) -> set[str]:
    """The names in a root, but for what a clone that was cut off has left. It blocks."""
    return {each.name for each in root.iterdir()} - {_DRAFT}


async def clone(git: Git, remote: Remote, branch: str | None) -> None:
    draft = git.folder / _DRAFT
    await _remove(draft)
    try:
        await git.run("clone", "--quiet", "--no-checkout", "--no-local", "--", remote.url, _DRAFT)
        await _check_out(replace(git, folder=draft), remote.ref, branch)
        # No await: a cancellation cannot leave the files half moved.
        _move_up(draft)
    finally:
        await _remove(draft)


async def _check_out(git: Git, ref: str | None, branch: str | None) -> None:
    (start,) = await git.commits(tracking(branch)) if branch else (None,)
    if not start:
        start, ref_branch = await _find(git, ref)
        branch = branch or ref_branch
    if start:
        target = ("-B", branch) if branch else ("--detach",)
        await git.run("checkout", "--quiet", "--force", *target, start, "--")
        await git.run("update-ref", START, start)
    elif branch:
        await git.run("symbolic-ref", "HEAD", f"refs/heads/{branch}")
    if branch:
        await git.run("config", f"branch.{branch}.remote", "origin")
        await git.run("config", f"branch.{branch}.merge", f"refs/heads/{branch}")


async def _find(git: Git, ref: str | None) -> tuple[str | None, str | None]:
    """The commit that `ref` names, which an empty remote lacks; and the branch, if it is one."""
    if not ref:
        (head,) = await git.commits("HEAD")
        return head, await git.run("branch", "--show-current") or None
    name = ref.removeprefix("refs/heads/")
    tip, tag = await git.commits(tracking(name), f"refs/tags/{ref}")
    if tip or tag:
        return (tip, name) if tip else (tag, None)
    if not await git.run("for-each-ref", "--count=1"):
        return None, name
    # A commit id, or a ref that a clone leaves out. Our plus keeps one in the name from being read.
    await git.run("fetch", "--quiet", "--end-of-options", "origin", f"+{ref}")
    return await git.run("rev-parse", "--verify", "FETCH_HEAD^{commit}"), None


def _move_up(draft: Path) -> None:
    with linkless.entered(draft.parent, ()) as root, linkless.entered(draft, ()) as inside:
        for name in os.listdir(inside):  # noqa: PTH208
            os.rename(name, name, src_dir_fd=inside, dst_dir_fd=root)


async def _remove(folder: Path) -> None:
    await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

"""Starts a clone from the worker's mirror, and leaves it as if it had had none.

The mirror is copied to a seed beside the clone, where the sandbox sees it. `git clone --reference`
then gets the refs from the remote, with the session's own credentials, and only the objects that
the seed lacks. The seed's packs move into the clone as they are, so checkpoints store them once.
"""

import asyncio
import contextlib
import os
import re
import shutil
from collections.abc import AsyncIterator, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from longhaul.checkpoints.threads import Job, in_thread
from longhaul.runtime.repositories.git import Git, GitError, lines
from longhaul.runtime.system import nofollow
from longhaul.runtime.workspace.git_mirrors import Mirror, Mirrors

SEED = ".longhaul-seed"

_MOST_PACKS = 16
_SHA1_CHARS = 40
_PACKS = ("objects", "pack")
_PACK_FILE = re.compile(r"pack-[0-9a-f]+\.(pack|idx|rev)")
# Variables that can change which git runs, or where a URL takes it.
_STEERING = re.compile(
    r"GIT_(?!AUTHOR_|COMMITTER_).*|(LD|DYLD|SSH|SSL|XDG)_.*|.*_PROXY|PATH|(BASH_)?ENV", re.I
)


@dataclass(frozen=True)
class Cache:
    mirrors: Mirrors
    key: Hashable


def key_of(tenant: str, url: str, own_env: Mapping[str, str]) -> Hashable:
    """A session that sends the URL elsewhere neither reads nor fills the mirror of the others."""
    return tenant, url, frozenset(each for each in own_env.items() if _STEERING.fullmatch(each[0]))


@contextlib.asynccontextmanager
async def seeded(git: Git, name: str, cache: Cache | None) -> AsyncIterator[list[str]]:
    """Gives options for the block, which runs `git clone --no-checkout` into the folder `name`."""
    if not cache:
        yield []
        return
    root, clone = git.folder, git.at(name)
    async with cache.mirrors.using(cache.key) as mirror:
        try:
            if mirror and not await in_thread(partial(_plant, root, mirror)):
                cache.mirrors.drop(cache.key)
                mirror = None
            yield [f"--reference={root / SEED}"] if mirror else []
            if mirror:
                await _absorb(clone, root, mirror)
        finally:
            await remove(root / SEED)
        # It fails if there are no refs.
        tips = frozenset((await clone.attempt("show-ref", "--head", "--hash") or "").split())
        with nofollow.entered(root, (name, ".git", *_PACKS)) as packs:
            names = sorted(os.listdir(packs))  # noqa: PTH208
            is_whole = await asyncio.to_thread(_is_all_in, names, clone.folder / ".git")
            if tips and is_whole:
                await cache.mirrors.keep(cache.key, packs, names, tips)
            else:
                cache.mirrors.drop(cache.key)


async def remove(folder: Path) -> None:
    await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)


def _plant(root: Path, mirror: Mirror, job: Job) -> bool:
    """A bare repository, whose refs tell the remote what not to send."""
    is_sha1 = len(min(mirror.tips)) == _SHA1_CHARS
    files = {
        "HEAD": "ref: refs/heads/none\n",
        "config": "[core]\nbare = true\nrepositoryformatversion = 1\n[extensions]\n"
        f"objectformat = {'sha1' if is_sha1 else 'sha256'}\n",
        "packed-refs": lines(f"{each} refs/seed/{each}" for each in sorted(mirror.tips)),
    }
    for name, text in files.items():
        nofollow.replace(root, root / SEED / name, text.encode())
    with (
        nofollow.entered(root, (SEED, "refs"), create=True),
        nofollow.entered(root, (SEED, *_PACKS), create=True) as packs,
    ):
        return mirror.copy(job, packs)


async def _absorb(clone: Git, root: Path, mirror: Mirror) -> None:
    """Makes the clone stand alone, with only the objects that the remote's refs reach now."""
    objects = (clone.folder.name, ".git", "objects")
    is_crowded = sum(each.endswith(".pack") for each in mirror.sizes) >= _MOST_PACKS
    is_shallow = await asyncio.to_thread((clone.folder / ".git" / "shallow").exists)
    if is_crowded or is_shallow or not await _reaches(clone, mirror.tips):
        await clone.run("repack", "-a", "-d", "-n", "--quiet")
    else:
        with (
            nofollow.entered(root, (SEED, *_PACKS)) as source,
            nofollow.entered(root, (*objects, "pack")) as target,
        ):
            for name in mirror.sizes:
                os.rename(name, name, src_dir_fd=source, dst_dir_fd=target)
    with nofollow.entered(root, (*objects, "info")) as info:
        os.unlink("alternates", dir_fd=info)


async def _reaches(clone: Git, tips: frozenset[str]) -> bool:
    """Not if a branch has been deleted or rewritten, or is hidden from this session."""
    others = ("rev-list", "--objects", "-1", "--stdin", "--not", "--all")
    try:
        return not await clone.run(*others, input=lines(tips), cut_bytes=_SHA1_CHARS)
    except GitError:
        return False


def _is_all_in(packs: list[str], dot_git: Path) -> bool:
    """Not if the remote is shallow, or speaks the dumb protocol and has sent loose objects."""
    loose = {each.name for each in (dot_git / "objects").iterdir()} - {"info", "pack"}
    return not (loose or (dot_git / "shallow").exists()) and all(map(_PACK_FILE.fullmatch, packs))

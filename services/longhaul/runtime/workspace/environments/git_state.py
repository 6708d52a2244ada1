"""Carries what a setup sets in its repository's git config, such as husky's `core.hooksPath`.

A layer cannot, since the file also names each session's own branch. So it goes key by key.
"""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from longhaul.checkpoints.tree import WORKSPACE, Folder, empty_folder
from longhaul.checkpoints.tree_writer import Relocation
from longhaul.extensions.sandboxes import Sandbox
from longhaul.runtime.workspace.environments.layer_checks import Config, Unshareable
from longhaul.runtime.workspace.environments.setup_command import script
from longhaul_contracts.limits import KIB

_CONFIG = "git --git-dir=.git config --local"
_READ = f"git --git-dir=.git ls-files -sv | cksum; {_CONFIG} --list -z; true"
_CHANGED_CHARS = 16 * KIB


class GitState(NamedTuple):
    # A digest of what is staged. The index file itself changes at any `git status`.
    staged: str
    config: Config


def top_of(tree: Folder, workspace: Path, folder: Path) -> Path | None:
    """The innermost repository that the folder lay in when the tree was saved."""
    path, inner = workspace, tree.folders[WORKSPACE]
    top = path if ".git" in inner.folders else None
    for name in folder.relative_to(workspace).parts:
        path, inner = path / name, inner.folders.get(name) or empty_folder()
        top = path if ".git" in inner.folders else top
    return top


async def read(sandbox: Sandbox, top: Path | None) -> GitState:
    printed = await script(sandbox, top, _READ) if top else b""
    staged, _, listed = os.fsdecode(printed).partition("\n")
    config: Config = {}
    for entry in filter(None, listed.split("\0")):
        key, has_value, value = entry.partition("\n")
        config.setdefault(key, []).append(value if has_value else "true")
    return GitState(staged, config)


def changes(before: GitState, after: GitState) -> Config:
    if before.staged != after.staged:
        raise Unshareable("It changed what git has staged or checked out.")
    old, new = before.config, after.config
    changed = {key: new.get(key, []) for key in old | new if old.get(key) != new.get(key)}
    text = "".join(key + "".join(values) for key, values in changed.items())
    if len(text) > _CHANGED_CHARS or text != text.encode(errors="replace").decode():
        raise Unshareable("What it put in .git/config is too long, or is not UTF-8.")
    return changed


async def configure(
    sandbox: Sandbox, top: Path, changed: Config, moved: Mapping[Path, Path]
) -> None:
    def quoted(text: str) -> str:
        return shlex.quote(os.fsdecode(Relocation(moved).of(text.encode())))

    steps = []
    for key, values in changed.items():
        # It exits with 5 if there is no such key.
        steps.append(f"{_CONFIG} --unset-all -- {quoted(key)} || [ $? = 5 ]")
        steps += [f"{_CONFIG} --add -- {quoted(key)} {quoted(each)}" for each in values]
    if steps:
        await script(sandbox, top, "\n".join(["set -e", *steps]))

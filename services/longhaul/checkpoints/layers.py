"""A layer: what one command changed in a session's folders, for other sessions to start from.

It is a tree with two sides. `after` has what was added or changed, and `before` what that replaced
or what was removed. A folder that is on both sides was only changed inside.
"""

import contextlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from longhaul.checkpoints.downloader import Downloader
from longhaul.checkpoints.errors import CheckpointError, Damaged
from longhaul.checkpoints.manifest import Manifest
from longhaul.checkpoints.scanner import opened
from longhaul.checkpoints.tree import (
    CONVERSATION,
    PERMISSIONS,
    Folder,
    Part,
    empty_folder,
    have_same_content,
)
from longhaul.checkpoints.tree_builder import TreeBuilder
from longhaul.checkpoints.tree_loader import Loader
from longhaul.checkpoints.tree_writer import Relocation, Writer, empty, filling, remove

# What a layer has of a .git that was there before.
CARRIED_OF_GIT = ("hooks", "info")

_BEFORE, _AFTER = "before", "after"


def between(builder: TreeBuilder, before: Folder, after: Folder) -> Folder:
    for path, why in after.unsaved:
        raise CheckpointError(f"{path!r} could not be saved, since {why}.")
    root, sides = empty_folder(), (empty_folder(_BEFORE), empty_folder(_AFTER))
    _compare(builder, before, after, sides, set(after.folders) - {CONVERSATION})
    root.folders = {_BEFORE: sides[0], _AFTER: sides[1]}
    builder.listing(root)
    return root


def _compare(
    builder: TreeBuilder, old: Folder, new: Folder, sides: tuple[Folder, Folder], names: set[str]
) -> None:
    for name in sorted(names):
        if name in old.folders and name in new.folders:
            was, now = old.folders[name], new.folders[name]
            if was.entry.id != now.entry.id:
                inner = Folder(was.entry), Folder(now.entry)
                # The index and the refs are those of one commit.
                inside = set(CARRIED_OF_GIT) if name == ".git" else _names(was) | _names(now)
                _compare(builder, was, now, inner, inside)
                if _names(inner[0]) or _names(inner[1]):
                    sides[0].folders[name], sides[1].folders[name] = inner
        elif not have_same_content(old.files.get(name), new.files.get(name)):
            for side, folder in zip(sides, (old, new), strict=True):
                if name in folder.files:
                    side.files[name] = folder.files[name]
                elif name in folder.folders:
                    side.folders[name] = folder.folders[name]
    for side in sides:
        builder.listing(side)


def apply(
    downloader: Downloader,
    layer: Manifest,
    saved: Folder,
    places: Mapping[Part, Path],
    moved: Mapping[Path, Path],
    staging: Path,
) -> Folder | None:
    """Gives the tree as a scan would now find it, or None if the layer does not fit `saved`.

    The layer is written to `staging` first, so that one that is damaged changes nothing.
    """
    loader, writer = Loader(downloader), Writer(downloader, Relocation(moved))
    shutil.rmtree(staging, ignore_errors=True)
    sides = loader.root(layer).folders
    loader.all_below(list(sides.values()))
    before, after = sides[_BEFORE], sides[_AFTER]
    if not _fits(before, after, saved):
        return None
    with filling([staging]) as fds:
        writer.write(after, fds[staging], "")
        for path, why in writer.missing:
            raise Damaged(f"it lacks {path[1:]!r}, since {why}")
        tree = Folder(saved.entry, {}, dict(saved.folders))
        for part, place in places.items():
            if part in after.folders:
                changes = before.folders[part], after.folders[part], saved.folders[part]
                tree.folders[part] = _merge(part, fds[staging], place, None, *changes)
        empty(fds[staging])
    return tree


def _fits(before: Folder, after: Folder, current: Folder) -> bool:
    for name in _names(before) | _names(after):
        if name in before.folders:
            inner, new = current.folders.get(name), after.folders.get(name)
            if not (inner and _fits(before.folders[name], new or empty_folder(), inner)):
                return False
            if not new and _names(inner) != _names(before.folders[name]):
                return False
        elif name in before.files:
            if not have_same_content(before.files[name], current.files.get(name)):
                return False
        elif name in current.files or name in current.folders:
            return False
    return True


def _merge(
    name: str,
    staged_in: int,
    target: str | Path,
    target_in: int | None,
    before: Folder,
    after: Folder,
    current: Folder,
) -> Folder:
    merged = Folder(current.entry, dict(current.files), dict(current.folders))
    with opened(name, staged_in) as source, opened(str(target), target_in) as fd:
        if source is None or fd is None:
            raise CheckpointError(f"{target} changed while a prepared environment was put there.")
        os.fchmod(source, 0o700)
        for each in _names(before) | _names(after):
            if each in before.folders and each in after.folders:
                inner = before.folders[each], after.folders[each], current.folders[each]
                merged.folders[each] = _merge(each, source, each, fd, *inner)
                continue
            with contextlib.suppress(FileNotFoundError):
                remove(each, fd)
            merged.files.pop(each, None)
            merged.folders.pop(each, None)
            if each in after.files:
                os.rename(each, each, src_dir_fd=source, dst_dir_fd=fd)
                merged.files[each] = after.files[each]
            elif each in after.folders:
                # Only a folder that can be written to can be given another parent.
                os.chmod(each, 0o700, dir_fd=source)
                os.rename(each, each, src_dir_fd=source, dst_dir_fd=fd)
                os.chmod(each, after.folders[each].entry.mode & PERMISSIONS, dir_fd=fd)
                merged.folders[each] = after.folders[each]
    return merged


def _names(folder: Folder) -> set[str]:
    return {*folder.files, *folder.folders}

"""Gives stored checkpoints to people, as a patch or as a folder. Neither has what is sealed."""

import asyncio
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from longhaul.checkpoints import git_packs, restorer
from longhaul.checkpoints.codec import DATA, Codec, Content
from longhaul.checkpoints.downloader import Downloader
from longhaul.checkpoints.errors import CheckpointError, Damaged, local_faults
from longhaul.checkpoints.git_packs.objects import Objects
from longhaul.checkpoints.manifest import GitManifest, Manifest, read_manifest
from longhaul.checkpoints.store import Store
from longhaul.checkpoints.threads import Job, in_thread
from longhaul.checkpoints.tree import MAX_DEPTH, WORKSPACE, File, Folder
from longhaul.checkpoints.tree_loader import DAMAGED, LOCKED, Loader
from longhaul.checkpoints.tree_writer import Missing, chunks_of
from longhaul_contracts.limits import MIB
from longhaul_contracts.model import Stored

# git holds both sides of a file in memory, and `git apply` takes no patch over 1 GiB.
_PATCHED_BYTES = 512 * MIB


async def checkout(store: Store, manifest: Stored, folder: Path) -> list[Missing]:
    """Writes the workspace into an empty or absent folder. Gives the files that it should have."""
    with local_faults():
        places = {WORKSPACE: await asyncio.to_thread(folder.resolve)}
        restored = await restorer.restore(store, manifest, places)
    if WORKSPACE not in restored.parts:
        raise _no_workspace()
    return [each for each in restored.missing if each.reason != LOCKED]


async def diff(store: Store, before: Stored | None, after: Stored | None, out: IO[bytes]) -> None:
    """Writes the workspace's changes as a patch for `git apply`. None is an empty workspace."""
    manifests = [each and await read_manifest(store.blobs, each) for each in (before, after)]
    async with git_packs.scratch() as fetcher:
        fetched = {
            side: (await fetcher.fetch(store.blobs, each)).inside.get(WORKSPACE)
            for side, each in enumerate(manifests)
            if isinstance(each, GitManifest)
        }
        if None in fetched.values():
            raise _no_workspace()

        def compare(job: Job) -> None:
            downloader = Downloader(job, store, Codec(None))
            folders = _differing(
                downloader, [m if isinstance(m, Manifest) else None for m in manifests]
            )
            objects, trees = fetcher.objects, []
            for side, folder in enumerate(folders):
                if node := fetched.get(side):
                    trees.append(git_packs.ordinary_tree(job, objects, node))
                elif folder:
                    datas = downloader.read(DATA, chunks_of(folder))
                    trees.append(_tree(job, objects, folder, datas, ""))
                else:
                    trees.append(objects.add_tree(job, []))
            objects.patch(job, trees[0], trees[1], out)

        await in_thread(compare)


def _differing(downloader: Downloader, manifests: list[Manifest | None]) -> list[Folder | None]:
    """Each side's workspace, less what both have alike, what is sealed, and any .git."""
    loader = Loader(downloader)
    tops = [loader.root(each).folders.get(WORKSPACE) if each else None for each in manifests]
    if any(manifest and not top for manifest, top in zip(manifests, tops, strict=True)):
        raise _no_workspace()
    pairs = [(tops[0], tops[1])]
    for _ in range(MAX_DEPTH + 2):
        folders = [each for pair in pairs for each in pair if each]
        loader.level(folders)
        for each in folders:
            each.files = {n: f for n, f in each.files.items() if _is_shown(n, f)}
            each.folders = {n: f for n, f in each.folders.items() if _is_shown(n, f)}
        for old, new in pairs:
            if old and new:
                _drop_alike(old, new)
        loader.pieces([file for each in folders for file in each.files.values()])
        pairs = [
            (old and old.folders.get(name), new and new.folders.get(name))
            for old, new in pairs
            for name in {name for each in (old, new) if each for name in each.folders}
        ]
        if not pairs:
            return tops
    raise Damaged(f"its folders nest over {MAX_DEPTH} deep")


def _is_shown(name: str, node: File | Folder) -> bool:
    return not (name.lower() == ".git" or node.entry.sealed)


def _drop_alike(old: Folder, new: Folder) -> None:
    def content(node: File | Folder) -> tuple[object, ...]:
        return node.entry.mode, node.entry.id, node.entry.size, node.entry.unsaved

    for name in old.files.keys() & new.files.keys():
        if content(old.files[name]) == content(new.files[name]):
            del old.files[name], new.files[name]
    for name in old.folders.keys() & new.folders.keys():
        if content(old.folders[name]) == content(new.folders[name]):
            del old.folders[name], new.folders[name]


def _tree(
    job: Job, objects: Objects, folder: Folder, datas: Iterator[Content | None], path: str
) -> bytes:
    def content(name: str, file: File) -> Iterator[bytes]:
        for piece in file.pieces or ():
            if not piece.id:
                yield from (bytes(min(MIB, piece.size - at)) for at in range(0, piece.size, MIB))
            elif (data := next(datas)) and len(data) == piece.size:
                yield bytes(data)
            else:
                raise _unpatchable(path + name, DAMAGED)

    if folder.entry.unsaved:
        raise _unpatchable(path or ".", folder.entry.unsaved)
    entries = []
    for name, file in sorted(folder.files.items()):
        entry = file.entry
        if entry.unsaved or entry.size > _PATCHED_BYTES:
            why = entry.unsaved or f"it is over {_PATCHED_BYTES // MIB} MiB"
            raise _unpatchable(path + name, why)
        mode = stat.S_IFLNK if stat.S_ISLNK(entry.mode) else entry.mode
        entries.append((mode, name, objects.add(job, b"blob", entry.size, content(name, file))))
    for name, inner in sorted(folder.folders.items()):
        oid = _tree(job, objects, inner, datas, f"{path}{name}/")
        entries.append((inner.entry.mode, name, oid))
    return objects.add_tree(job, entries)


def _unpatchable(path: str, why: str) -> CheckpointError:
    return CheckpointError(
        f"A patch cannot hold {path!r}, since {why}. `longhaul checkout` gives what there is."
    )


def _no_workspace() -> CheckpointError:
    return CheckpointError(
        "The checkpoint holds a conversation but no workspace. Choose another checkpoint, or "
        "look in the folder where the session ran."
    )

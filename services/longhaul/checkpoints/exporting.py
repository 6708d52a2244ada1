"""Gives stored checkpoints to people: as a patch, as a folder, or as a list of payloads."""

import asyncio
import contextlib
import stat
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import IO

from longhaul.checkpoints.errors import CheckpointError, local_faults
from longhaul.checkpoints.fetching import Fetcher, Node
from longhaul.checkpoints.job import Job, in_thread
from longhaul.checkpoints.manifest import Blobs, read_manifest
from longhaul.checkpoints.objects import Objects
from longhaul.checkpoints.packs import PackWriter
from longhaul.checkpoints.snapshot import WORKSPACE, Limits
from longhaul.checkpoints.trees import encode_tree
from longhaul.checkpoints.writing import require_empty, write_out
from longhaul_contracts.limits import PAYLOAD_BYTES
from longhaul_contracts.model import Stored

# A reader does not know the limits of the worker that saved.
_LIMITS = Limits(max_bytes=4 * PAYLOAD_BYTES, max_files=2_000_000)


async def diff(blobs: Blobs, before: Stored | None, after: Stored | None, out: IO[bytes]) -> None:
    """Writes the workspace's changes as a patch for `git apply`. None is an empty workspace."""
    async with _scratch() as objects:
        fetcher = Fetcher(objects, _LIMITS)
        sides = [
            (await _fetch(fetcher, blobs, each)).inside[WORKSPACE].inside if each else {}
            for each in (before, after)
        ]

        def compare(job: Job) -> None:
            path = objects.new_pack()
            with path.open("w+b") as file:
                pack = PackWriter(job, file)
                old, new = (_ordinary_tree(pack, each) for each in sides)
                pack.finish()
            objects.index(job, path)
            objects.patch(job, old, new, out)

        await in_thread(compare)


async def checkout(blobs: Blobs, manifest: Stored, folder: Path) -> None:
    """Writes the workspace into an empty or absent folder."""
    async with _scratch() as objects:
        places = {WORKSPACE: await asyncio.to_thread(folder.resolve)}
        await in_thread(lambda _: require_empty(places))
        root = await _fetch(Fetcher(objects, _LIMITS), blobs, manifest)
        await in_thread(lambda job: write_out(job, objects, root, places))


async def parts(blobs: Blobs, manifest: Stored) -> list[Stored]:
    """The payloads that the manifest names."""
    return [each.payload for each in (await read_manifest(blobs, manifest)).packs]


async def _fetch(fetcher: Fetcher, blobs: Blobs, manifest: Stored) -> Node:
    root = await fetcher.fetch(blobs, await read_manifest(blobs, manifest))
    if WORKSPACE not in root.inside:
        raise CheckpointError(
            "The checkpoint holds a conversation but no workspace. Choose another checkpoint, or "
            "look in the folder where the session ran."
        )
    return root


def _ordinary_tree(pack: PackWriter, nodes: dict[str, Node]) -> bytes:
    """The tree without any .git. Git itself reduces the modes to the executable bit."""
    entries = [
        (n.mode, name, _ordinary_tree(pack, n.inside) if stat.S_ISDIR(n.mode) else n.oid)
        for name, n in nodes.items()
        if name.lower() != ".git"
    ]
    return pack.add(b"tree", encode_tree(entries))


@contextlib.asynccontextmanager
async def _scratch() -> AsyncIterator[Objects]:
    with local_faults():
        folder = tempfile.TemporaryDirectory(prefix="longhaul-checkpoint-")
        try:
            yield Objects(Path(folder.name))
        finally:
            await in_thread(lambda _: folder.cleanup())

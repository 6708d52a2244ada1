"""A checkpoint as it is stored: a manifest that names a chain of packs."""

import io
import json
import re
from typing import IO, Literal, Protocol

from longhaul.checkpoints.errors import CheckpointError, Damaged
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.limits import KIB
from longhaul_contracts.model import Model, Stored

MAX_PACKS = 32
_MANIFEST_BYTES = 64 * KIB


class Blobs(Protocol):
    """One session's payloads."""

    async def put(self, file: IO[bytes]) -> Stored: ...

    async def get(self, stored: Stored, file: IO[bytes]) -> None:
        """Checks the size and the hash."""


class Pack(Model):
    """What `tree` needs beyond the tree of the pack before."""

    tree: str
    payload: Stored


class Manifest(Model):
    version: Literal[1]
    packs: list[Pack]


def to_build_on(packs: list[Pack]) -> list[Pack]:
    """The packs that the next checkpoint keeps; its own replaces the others.

    A chain at its limit folds its newer half, and with it each older pack that those outweigh. So
    a full pack is sent again only once the changes since add up to its size.
    """
    if len(packs) < MAX_PACKS:
        return packs
    sizes, kept = [each.payload.byte_size for each in packs], MAX_PACKS // 2
    while kept and sizes[kept - 1] <= sum(sizes[kept:]):
        kept -= 1
    return packs[:kept]


async def read_manifest(blobs: Blobs, stored: Stored) -> Manifest:
    if stored.byte_size > _MANIFEST_BYTES:
        raise Damaged(f"{stored.ref} is too big to be a manifest")
    file = io.BytesIO()
    await download(blobs, stored, file)
    try:
        if (version := json.loads(file.getvalue())["version"]) != 1:
            raise CheckpointError(
                f"The checkpoint's format is version {version!r:.20}. Upgrade longhaul to use it."
            )
        manifest = Manifest.model_validate_json(file.getvalue())
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise Damaged(f"{stored.ref} is not a manifest") from error
    trees = [each.tree for each in manifest.packs]
    if not (0 < len(trees) <= MAX_PACKS and all(re.fullmatch("[0-9a-f]{40}", t) for t in trees)):
        raise Damaged(f"{stored.ref} names no proper chain of packs")
    return manifest


async def download(blobs: Blobs, stored: Stored, file: IO[bytes]) -> None:
    try:
        await blobs.get(stored, file)
    except Refusal as refusal:
        if refusal.code == Code.UNKNOWN_PAYLOAD:
            raise Damaged(f"the payload {stored.ref} is missing") from refusal
        if refusal.code == Code.PAYLOAD_MISMATCH:
            raise Damaged(f"the payload {stored.ref} is corrupt") from refusal
        if refusal.code == Code.STORAGE_FAILED:
            message = f"The payload store cannot be read: {refusal.detail} Check the store."
            raise CheckpointError(message) from refusal
        raise


async def upload(blobs: Blobs, file: IO[bytes]) -> Stored:
    try:
        return await blobs.put(file)
    except Refusal as refusal:
        if refusal.code not in (Code.STORAGE_FAILED, Code.FRAME_TOO_LARGE, Code.PAYLOAD_MISMATCH):
            raise
        raise CheckpointError(
            f"The payload store did not take the checkpoint: {refusal}. Make room in the store, "
            "or keep less in the workspace; the stored checkpoints are unharmed."
        ) from refusal

"""A checkpoint's manifest: the payload of its session that an event names."""

import io
import json
from typing import IO, Annotated, Literal, Protocol

from pydantic import Field

from longhaul.checkpoints.errors import CheckpointError, Damaged, download_faults
from longhaul_contracts.limits import KIB
from longhaul_contracts.model import Model, Sha256, Stored

_MANIFEST_BYTES = 64 * KIB


class Blobs(Protocol):
    """One session's payloads."""

    async def put(self, file: IO[bytes], stored: Stored | None = None) -> Stored: ...

    async def get(self, stored: Stored, file: IO[bytes]) -> None:
        """Checks the size and the hash."""


class Manifest(Model):
    version: Literal[2] = 2
    # The chunk that lists the checkpoint's parts.
    root: Sha256
    # The id of the data key that its sealed chunks are under.
    key: str | None = None

    @property
    def stored(self) -> Stored:
        return Stored.of(io.BytesIO(self.encode()))


class GitPack(Model):
    """What `tree` needs beyond the tree of the pack before."""

    tree: Annotated[str, Field(pattern="^[0-9a-f]{40}$")]
    payload: Stored


class GitManifest(Model):
    """What release 0.1 wrote: a chain of git packs, each a payload of the session."""

    version: Literal[1]
    packs: Annotated[list[GitPack], Field(min_length=1, max_length=32)]


async def read_manifest(blobs: Blobs, stored: Stored) -> Manifest | GitManifest:
    if stored.byte_size > _MANIFEST_BYTES:
        raise Damaged(f"{stored.ref} is too big to be a manifest")
    file = io.BytesIO()
    with download_faults(stored.ref):
        await blobs.get(stored, file)
    try:
        match json.loads(file.getvalue())["version"]:
            case 1:
                return GitManifest.model_validate_json(file.getvalue())
            case 2:
                return Manifest.model_validate_json(file.getvalue())
            case version:
                raise CheckpointError(
                    f"The checkpoint's format is version {version!r:.20}. "
                    "Upgrade longhaul to use it."
                )
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise Damaged(f"{stored.ref} is not a manifest") from error

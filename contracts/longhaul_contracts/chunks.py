"""How the index of a tenant's checkpoint chunks is asked and added to. Products have no use for it.

A chunk is a piece of a file, or of a folder's listing, and its id is a hash of its content. A pack
is a payload that holds many. The index says which pack has each chunk, and which chunks it names.
"""

from typing import Annotated

from pydantic import Field

from longhaul_contracts.limits import KIB
from longhaul_contracts.model import Count, Id, Model, Number, Sha256, Stored
from longhaul_contracts.subjects import SessionKey
from longhaul_contracts.work import PublicKey

LACKING = "longhaul._worker.chunks-lacking"
ADD = "longhaul._worker.chunks-add"
FIND = "longhaul._worker.chunks-find"
DAMAGED = "longhaul._worker.chunks-damaged"
KEYS = "longhaul._worker.chunks-keys"
PUT = "longhaul._worker.chunks-put"

# The most chunks in one message, and the most children that they may have between them.
AT_ONCE = 2000
CHILDREN_AT_ONCE = 4000
# The biggest pack that is sent in a message.
PUT_BYTES = 128 * KIB

# No session has this token.
_PACKS = "p=packs"


def packs_of(tenant: str) -> SessionKey:
    """Where the payload store keeps the tenant's packs."""
    return SessionKey(tenant, _PACKS)


class Ids(Model):
    """A tenant's query is answered for its subject's tenant, whatever this says."""

    # A worker's, which must hold a session of the tenant's.
    lease: Id | None = None
    tenant: str
    ids: Annotated[list[Sha256], Field(max_length=AT_ONCE)]


class Lacking(Model):
    """Those of the ids that have to be uploaded."""

    ids: list[Sha256]
    # What is left of the tenant's quota.
    room_bytes: Count


class Chunk(Model):
    id: Sha256
    offset: Count
    length: Number
    # Each is in the index already, or in the same pack.
    children: list[Sha256] | None = None


class Hold(Model):
    """Keeps a chunk and all below it, until the session is deleted or the checkpoint thinned."""

    # The SHA-256 of the checkpoint's manifest.
    name: Sha256
    root: Sha256


class Put(Model):
    """The first line of a message to the payload service. The pack and the manifest follow it."""

    lease: Id
    session: SessionKey
    pack: Stored | None = None
    manifest: Stored | None = None


class Add(Model):
    """Enters an uploaded pack, a hold, or both. A repeat changes nothing."""

    lease: Id
    session: SessionKey
    pack: Stored | None = None
    chunks: list[Chunk] = Field(default_factory=list)
    hold: Hold | None = None


class Added(Model):
    # False, with nothing added, if it names a chunk that has been collected since it was seen.
    is_whole: bool


class Found(Model):
    """By pack, the id, offset and length of each chunk that the index has."""

    packs: dict[Sha256, list[tuple[Sha256, Count, Number]]]


class AskKeys(Model):
    lease: Id
    session: SessionKey
    seal_to: PublicKey


class SealedKeys(Model):
    """The tenant's data keys that the journal can open. The first encrypts."""

    sealed: list[str]

"""Where a session's checkpoints are: its own payloads, its tenant's packs, and their index."""

import io
import os
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self, TypeVar

from nats.aio.client import Client as Nats

from longhaul.checkpoints.errors import Collected, download_faults, upload_faults
from longhaul.checkpoints.manifest import Blobs, Manifest
from longhaul.encryption import Recipient
from longhaul.transport.payloads import Payloads, SessionPayloads
from longhaul.transport.request_reply import ask, request, retry_unavailable
from longhaul_contracts import chunks, queries, subjects
from longhaul_contracts.limits import MIB
from longhaul_contracts.model import Model, Stored
from longhaul_contracts.subjects import SessionKey

if TYPE_CHECKING:
    from longhaul.client import Session

M = TypeVar("M", bound=Model)

# A pack is a payload that holds chunks end to end. Once it has this much, another is started.
# A save's memory is several times this.
PACK_BYTES = 4 * MIB

_SALT_BYTES = 16
# An addition waits its turn for the tenant's lock.
_ADD_SECONDS = 10


def start_pack() -> io.BytesIO:
    """It starts with random bytes, so that it cannot be mistaken for one that is being removed."""
    pack = io.BytesIO()
    pack.write(os.urandom(_SALT_BYTES))
    return pack


@dataclass(frozen=True)
class Store:
    """With a `lease`, it acts as the session's worker. Without one it can only read."""

    payloads: Payloads
    session: SessionKey
    # Where the manifests are.
    blobs: Blobs
    patience_seconds: float | None = None
    lease: str = ""

    @classmethod
    def of(cls, session: "Session") -> Self:
        """For a client, which has no key and so cannot read what is sealed."""
        own = session.payloads
        return cls(own.payloads, own.session, own, own.patience_seconds)

    @classmethod
    def on_worker(cls, payloads: Payloads, session: SessionKey, lease: str) -> Self:
        blobs = SessionPayloads(payloads, session)
        return cls(payloads, session, blobs, lease=lease)

    @property
    def connection(self) -> Nats:
        return self.payloads.connection

    def reading(self, blobs: Blobs) -> Self:
        """For a checkpoint of another of the tenant's sessions."""
        return replace(self, blobs=blobs)

    async def find(self, ids: list[bytes]) -> chunks.Found:
        own = subjects.query_subject(self.session.tenant, queries.CHUNKS.name)
        return await self._ask(chunks.FIND if self.lease else own, self._ids(ids), chunks.Found)

    async def read(self, pack: str, start: int, length: int) -> bytes:
        place = chunks.packs_of(self.session.tenant)
        reading = partial(self.payloads.get_part, place, pack, start, length)
        with download_faults(f"sha256:{pack}"):
            return await retry_unavailable(reading, self.patience_seconds)

    async def mark_damaged(self, ids: list[bytes]) -> None:
        if self.lease:
            await self._ask(chunks.DAMAGED, self._ids(ids), chunks.Ids)

    async def keys(self) -> list[bytes]:
        """The tenant's data keys, of which the first encrypts."""
        me = Recipient()
        question = chunks.AskKeys(lease=self.lease, session=self.session, seal_to=me.public_key)
        answer = await self._ask(chunks.KEYS, question, chunks.SealedKeys)
        return list(map(me.unseal, answer.sealed))

    async def lacking(self, ids: list[bytes]) -> chunks.Lacking:
        return await self._ask(chunks.LACKING, self._ids(ids), chunks.Lacking)

    async def upload(
        self,
        pack: io.BytesIO,
        stored: Stored | None,
        inside: list[chunks.Chunk],
        manifest: Manifest | None,
    ) -> None:
        """Stores a pack, unless it is empty, and adds it. A save's last comes with a manifest."""
        named = manifest.stored if manifest else None
        hold = chunks.Hold(name=named.sha256, root=manifest.root) if named and manifest else None
        # Most saves are small, and a grant and an HTTP request would be most of their time.
        inline = stored if stored and stored.byte_size <= chunks.PUT_BYTES else None
        with upload_faults():
            if stored and not inline:
                packs = chunks.packs_of(self.session.tenant)
                await SessionPayloads(self.payloads, packs, self.patience_seconds).put(pack, stored)
            if inline or manifest:
                data = chunks.Put(
                    lease=self.lease, session=self.session, pack=inline, manifest=named
                ).encode()
                data += b"\n" + (pack.getvalue() if inline else b"")
                data += manifest.encode() if manifest else b""
                putting = partial(request, self.connection, chunks.PUT, data, timeout=_ADD_SECONDS)
                await retry_unavailable(putting, self.patience_seconds)
            await self.add(stored, inside, hold)

    async def add(
        self, pack: Stored | None, inside: list[chunks.Chunk], hold: chunks.Hold | None
    ) -> None:
        addition = chunks.Add(
            lease=self.lease, session=self.session, pack=pack, chunks=inside, hold=hold
        )
        adding = partial(ask, self.connection, chunks.ADD, addition, chunks.Added, _ADD_SECONDS)
        if not (await retry_unavailable(adding, self.patience_seconds)).is_whole:
            raise Collected(
                "The checkpoint's chunks were collected faster than it could be saved. "
                "Raise retention.unreferenced_hours."
            )

    def _ids(self, ids: list[bytes]) -> chunks.Ids:
        return chunks.Ids(
            lease=self.lease or None, tenant=self.session.tenant, ids=[each.hex() for each in ids]
        )

    async def _ask(self, subject: str, question: Model, answer: type[M]) -> M:
        asking = partial(ask, self.connection, subject, question, answer)
        return await retry_unavailable(asking, self.patience_seconds)

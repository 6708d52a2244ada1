"""Packs the chunks that the tenant lacks, uploads each pack, and enters it in the index.

Chunks must be put after those that they name. One pack is on its way while the next is filled.
"""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

from longhaul.checkpoints.codec import DATA, Codec, Kind
from longhaul.checkpoints.errors import Oversize
from longhaul.checkpoints.manifest import Manifest
from longhaul.checkpoints.store import PACK_BYTES, Store, start_pack
from longhaul.checkpoints.threads import Job
from longhaul_contracts import chunks
from longhaul_contracts.limits import KIB, MIB
from longhaul_contracts.model import Stored

_ASKED_BYTES = PACK_BYTES // 2
# So little is sent without asking: it is nearly always new, and asking takes as long as sending.
_UNASKED_BYTES = 64 * KIB
# With so much room left in the quota, such saves cannot spend it unnoticed.
_FAR_BYTES = 1024 * MIB


class _Chunk(NamedTuple):
    data: bytes
    sealed: bool
    children: Sequence[bytes]


@dataclass
class KnownChunks:
    """What a session's earlier saves and restores have learned of the index."""

    ids: set[bytes] = field(default_factory=set)
    is_quota_far: bool = False


class Uploader:
    def __init__(
        self, job: Job, store: Store, codec: Codec, known: KnownChunks, has_quota: bool = True
    ) -> None:
        self._job, self._store, self._codec, self._known = job, store, codec, known
        self._has_quota = has_quota
        # As they were put; then encoded, if the index lacks them; then on their way.
        self._asked: dict[bytes, _Chunk] = {}
        self._packed: dict[bytes, _Chunk] = {}
        self._sent: dict[bytes, None] = {}
        self._asked_bytes = self._packed_bytes = self._sent_bytes = self._children = 0
        self._sending: Future[None] | None = None

    @property
    def has_chunks(self) -> bool:
        """Whether any that it was given may not be stored yet."""
        return bool(self._asked or self._packed or self._sent)

    def put(self, kind: Kind, data: bytes, sealed: bool, children: Sequence[bytes] = ()) -> bytes:
        chunk_id = self._codec.id_of(kind, data, sealed)
        self._take(chunk_id, _Chunk(data, sealed, children))
        return chunk_id

    def put_if(self, chunk_id: bytes, data: bytes, sealed: bool) -> bool:
        """Only if the data is that chunk's."""
        if is_same := self._codec.id_of(DATA, data, sealed) == chunk_id:
            self._take(chunk_id, _Chunk(data, sealed, ()))
        return is_same

    def finish(self, manifest: Manifest) -> Stored:
        """Stores the manifest, and has the session hold its root."""
        if self._known.is_quota_far and self._asked_bytes <= _UNASKED_BYTES:
            self._pack(self._asked, list(self._asked))
        self._ask()
        self._send(manifest)
        self._await_sent()
        return manifest.stored

    def _take(self, chunk_id: bytes, chunk: _Chunk) -> None:
        self._job.check()
        if any(
            chunk_id in each for each in (self._known.ids, self._asked, self._packed, self._sent)
        ):
            return
        is_crowded = len(self._asked) + len(self._packed) >= chunks.AT_ONCE
        if is_crowded or self._children + len(chunk.children) > chunks.CHILDREN_AT_ONCE:
            self._ask()
            self._send()
        self._asked[chunk_id] = chunk
        self._children += len(chunk.children)
        self._asked_bytes += len(chunk.data)
        if self._asked_bytes >= _ASKED_BYTES:
            self._ask()
            if self._packed_bytes >= PACK_BYTES:
                self._send()

    def _ask(self) -> None:
        asked, self._asked, self._asked_bytes = self._asked, {}, 0
        if not asked:
            return
        if self._sending and self._sending.done():
            self._await_sent()
        answer = self._job.wait(self._store.lacking(list(asked)))
        self._pack(asked, [bytes.fromhex(each) for each in answer.ids])
        self._known.is_quota_far = answer.room_bytes > _FAR_BYTES
        self._known.ids.update(asked)
        is_over = self._packed_bytes + self._sent_bytes > answer.room_bytes
        if is_over and self._has_quota and answer.ids:
            raise Oversize(
                "The tenant's quota for checkpoints is spent. Delete sessions that are no longer "
                "needed, or have the operator raise quota_bytes."
            )

    def _pack(self, source: dict[bytes, _Chunk], ids: list[bytes]) -> None:
        for chunk_id in ids:
            chunk = source.pop(chunk_id)
            encoded = self._codec.encode(chunk_id, chunk.data, chunk.sealed)
            self._packed[chunk_id] = chunk._replace(data=encoded)
            self._packed_bytes += len(encoded)

    def _send(self, manifest: Manifest | None = None) -> None:
        packed, self._packed, self._packed_bytes, self._children = self._packed, {}, 0, 0
        if not (packed or manifest):
            return
        # First, so that two packs are never in memory at once.
        self._await_sent()
        pack, inside, sent = start_pack(), [], dict.fromkeys(packed)
        # Listings come last, so that a restore can read them without the files between them.
        for chunk_id in sorted(packed, key=lambda each: bool(packed[each].children)):
            data, _, children = packed.pop(chunk_id)
            named = [each.hex() for each in children] or None
            offset, length = pack.tell(), pack.write(data)
            inside.append(
                chunks.Chunk(id=chunk_id.hex(), offset=offset, length=length, children=named)
            )
        stored = Stored.of(pack) if inside else None
        self._sent, self._sent_bytes = sent, stored.byte_size if stored else 0
        self._sending = self._job.start(self._store.upload(pack, stored, inside, manifest))

    def _await_sent(self) -> None:
        if self._sending:
            self._sending.result()
            self._known.ids.update(self._sent)
            self._sending, self._sent, self._sent_bytes = None, {}, 0

"""Adds a session's chunks to its export, as they are stored. It opens no key."""

import asyncio
import graphlib
import itertools
from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple

from longhaul.archive import container, transactions
from longhaul.archive import export_format as entries
from longhaul.archive.export_format import Form
from longhaul.checkpoints.codec import Codec
from longhaul.checkpoints.manifest import Manifest
from longhaul.encryption import is_unprotected
from longhaul.retention import packs
from longhaul.transport.payloads import Payloads
from longhaul_contracts.subjects import SessionKey


class _Chunk(NamedTuple):
    # All but the id are None if the index lacks it.
    pack: str | None
    id: bytes
    start: int
    length: int
    is_lost: bool
    children: bytes | None


async def add(
    writer: container.Writer,
    url: str,
    payloads: Payloads,
    session: SessionKey,
    manifests: Mapping[str, Manifest],
) -> bool:
    """Gives whether all of them were there and sound. `manifests` are by their hashes."""
    values: dict[str, object] = dict(session._asdict())
    # As for a backup, no pack is removed meanwhile.
    async with transactions.transaction(url, "backup.announce"):
        async with transactions.transaction(url, "moving.snapshot") as db:
            held = dict(await transactions.rows(db, "moving.holds", values))
            thinned = {name for name in manifests if name in held and not held[name]}
            whole = [each for name, each in manifests.items() if name not in thinned]
            values["roots"] = [bytes.fromhex(each.root) for each in whole]
            values["ids"] = list({each.key for each in whole if each.key})
            chunks = list(map(_Chunk._make, await transactions.rows(db, "moving.chunks", values)))
            rows = await transactions.rows(db, "moving.keys", values)

        async def holds() -> AsyncIterator[bytes]:
            for name in manifests:
                yield entries.Hold(name=name, is_thinned=name in thinned).encode() + b"\n"

        # Whoever has the file could open a key that no secret key protects.
        keys = [
            entries.DataKey(id=name, encrypted=key) for name, key in rows if not is_unprotected(key)
        ]
        await writer.add(entries.Holds(keys=keys), holds())
        records = _Records(payloads, session.tenant)
        await writer.add(entries.Chunks(), records.of(chunks))
    return records.are_sound


class _Records:
    def __init__(self, payloads: Payloads, tenant: str) -> None:
        self._payloads, self._tenant = payloads, tenant
        self._codec = Codec(None)
        # They wait for their children, which may be in any pack. They are few and small.
        self._listings: dict[bytes, bytes] = {}
        self.are_sound = True

    async def of(self, chunks: list[_Chunk]) -> AsyncIterator[bytes]:
        """The chunks are in the order of their packs, each of which is read once."""
        for sha256, inside in itertools.groupby(chunks, lambda each: each.pack):
            pack = await packs.read(self._payloads, self._tenant, sha256) if sha256 else None
            yield await asyncio.to_thread(self._leaves, pack, list(inside))
        below = {each.id: entries.ids_in(each.children) for each in chunks if each.children}
        for chunk_id in graphlib.TopologicalSorter(below).static_order():
            yield self._listings.pop(chunk_id, b"")

    def _leaves(self, pack: packs.Pack | None, inside: list[_Chunk]) -> bytes:
        leaves = []
        for each in inside:
            stored, children = pack.chunk(each.start, each.length) if pack else b"", each.children
            if packs.is_clear(self._codec, each.id, stored):
                form = Form.CLEAR
            elif pack and pack.is_sound and not each.is_lost:
                form = Form.SEALED
            else:
                form, self.are_sound = Form.SUSPECT, False
            count = len(children or b"") // entries.ID_BYTES
            start = entries.CHUNK_START.pack(each.id, form, count, len(stored))
            if children:
                self._listings[each.id] = start + children + stored
            else:
                leaves += [start, stored]
        return b"".join(leaves)

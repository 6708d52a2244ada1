"""Checks a tenant's packs and their index for `longhaul verify`. It reads each pack once.

It marks the chunks of a bad pack as damaged, so that a save with their content repairs them.
"""

import asyncio
from dataclasses import dataclass

from longhaul.checkpoints.codec import Codec
from longhaul.log.database import Database
from longhaul.retention import packs
from longhaul.transport.payloads import Payloads
from longhaul_contracts.subjects import SessionKey

_PACKS_AT_ONCE = 500


@dataclass(frozen=True)
class Checked:
    packs: int
    damage: list[str]
    # Of the checkpoints that have a missing or damaged chunk.
    broken_roots: set[bytes]


async def check_tenant(db: Database, payloads: Payloads, tenant: str) -> Checked:
    count, damage, bad = 0, [], []
    values = {"tenant": tenant, "after": 0, "limit": _PACKS_AT_ONCE}
    while rows := await db.run("checks.packs", values):
        for pack_id, sha256 in rows:
            count, values["after"] = count + 1, pack_id
            pack = await packs.read(payloads, tenant, sha256)
            if pack and pack.is_sound:
                continue
            # One that has been replaced meanwhile only looks missing, and has no chunks.
            if inside := await db.run("sweeps.chunks", {"pack": pack_id}):
                await db.run("chunks.mark_damaged", values | {"ids": [inside[0][0]]})
                bad += await asyncio.to_thread(_unproven, pack, inside)
                damage.append(f"the pack sha256:{sha256} is {'damaged' if pack else 'missing'}")
    for miscounted, adds_up in await db.run("checks.counts", values):
        if miscounted:
            damage.append(
                f"the counts of {miscounted:,} chunk(s) are wrong; run `longhaul rebuild`"
            )
        if not adds_up:
            damage.append("its stored bytes are not the sum of its packs; run `longhaul rebuild`")
    roots = await db.run("checks.broken_roots", values | {"ids": bad})
    return Checked(count, damage, {root for (root,) in roots})


def _unproven(pack: packs.Pack | None, inside: list[tuple[bytes, int, int]]) -> list[bytes]:
    codec = Codec(None)
    return [
        chunk_id
        for chunk_id, start, length in inside
        if not (pack and packs.is_clear(codec, chunk_id, pack.chunk(start, length)))
    ]


async def hold_fault(db: Database, session: SessionKey, name: str, root: bytes) -> str | None:
    """What is wrong with the hold for the manifest with that hash. Being thinned is no fault."""
    match await db.run("checks.hold", {**session._asdict(), "name": name}):
        case [(held, is_indexed)] if held in (None, root):
            return "has lost its chunks" if held and not is_indexed else None
    return "is not held, so its chunks are gone or may go"

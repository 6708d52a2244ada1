"""Reads and writes whole packs, whose chunks are copied as they are stored. It needs no key."""

import asyncio
import hashlib
import io
from dataclasses import dataclass

from longhaul.checkpoints.codec import DATA, TREE, Codec
from longhaul.checkpoints.store import start_pack
from longhaul.transport.payloads import Payloads, SessionPayloads
from longhaul_contracts.chunks import packs_of
from longhaul_contracts.model import Stored

_RETRY_FOR_SECONDS = 10


@dataclass(frozen=True)
class Pack:
    data: bytes
    # Whether it has the hash that it is named by.
    is_sound: bool

    def chunk(self, start: int, length: int) -> bytes:
        """Of that length, even if the pack has been cut short."""
        return self.data[start : start + length].ljust(length, b"\0")


async def read(payloads: Payloads, tenant: str, sha256: str) -> Pack | None:
    """None if the store lacks it."""
    file = io.BytesIO()
    packs = SessionPayloads(payloads, packs_of(tenant), _RETRY_FOR_SECONDS)
    if not await packs.find(sha256, file, is_checked=False):
        return None
    digest = await asyncio.to_thread(hashlib.sha256, data := file.getvalue())
    return Pack(data, digest.hexdigest() == sha256)


def is_clear(codec: Codec, chunk_id: bytes, stored: bytes) -> bool:
    """Whether it is that chunk, and is not encrypted."""
    return any(codec.decode(chunk_id, kind, stored, False) is not None for kind in (DATA, TREE))


class NewPack:
    def __init__(self) -> None:
        self._file = start_pack()
        self.ids: list[bytes] = []
        self.starts: list[int] = []
        self.lengths: list[int] = []
        self.unsound: list[bool] = []

    @property
    def byte_size(self) -> int:
        return self._file.getbuffer().nbytes

    def add(self, chunk_id: bytes, stored: bytes, is_sound: bool) -> None:
        self.ids.append(chunk_id)
        self.starts.append(self._file.tell())
        self.lengths.append(self._file.write(stored))
        self.unsound.append(not is_sound)

    async def finish(self) -> Stored:
        return await asyncio.to_thread(Stored.of, self._file)

    async def upload(self, payloads: Payloads, tenant: str, stored: Stored) -> None:
        await SessionPayloads(payloads, packs_of(tenant), _RETRY_FOR_SECONDS).put(
            self._file, stored
        )

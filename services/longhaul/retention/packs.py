"""Reads and writes whole packs, whose chunks are copied as they are stored. It needs no key."""

import asyncio
import hashlib
import io
import os
from dataclasses import dataclass

from longhaul.checkpoints.codec import DATA, TREE, Codec
from longhaul.client.asking import patiently
from longhaul.client.files import SIZE_HEADER
from longhaul.client.payloads import Payloads, SessionPayloads
from longhaul_contracts.chunks import packs_of
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.limits import MIB
from longhaul_contracts.model import Stored
from longhaul_contracts.requests import GrantRequest

PACK_BYTES = 8 * MIB

_SALT_BYTES = 16
_PATIENCE_SECONDS = 10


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

    async def attempt() -> None:
        grant = await payloads.grant(packs_of(tenant), GrantRequest(get=f"sha256:{sha256}"))
        await payloads.download(grant, file, lambda headers: int(headers[SIZE_HEADER]), None)

    try:
        await patiently(attempt, _PATIENCE_SECONDS)
    except Refusal as refusal:
        if refusal.code != Code.UNKNOWN_PAYLOAD:
            raise
        return None
    digest = await asyncio.to_thread(hashlib.sha256, data := file.getvalue())
    return Pack(data, digest.hexdigest() == sha256)


def is_clear(codec: Codec, chunk_id: bytes, stored: bytes) -> bool:
    """Whether it is that chunk, and is not encrypted."""
    return any(codec.decode(chunk_id, kind, stored, False) is not None for kind in (DATA, TREE))


class NewPack:
    """It starts with random bytes, so that it cannot be mistaken for one that is being removed."""

    def __init__(self) -> None:
        self._file = io.BytesIO()
        self._file.write(os.urandom(_SALT_BYTES))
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
        await SessionPayloads(payloads, packs_of(tenant), _PATIENCE_SECONDS).put(self._file, stored)

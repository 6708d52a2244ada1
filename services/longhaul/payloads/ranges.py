"""Reads a part of a payload, which is how a few chunks are taken from a pack."""

import contextlib
import re

from longhaul.extensions.interface import PayloadStore
from longhaul.payloads import garbage_collector
from longhaul.payloads.store import Store
from longhaul.transport.payloads import PART_BYTES
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.subjects import SessionKey


async def read(store: PayloadStore, session: SessionKey, sha256: str, part: str) -> bytes:
    numbers = re.fullmatch("([0-9]{1,12})-([0-9]{1,12})", part)
    if not (numbers and 0 < int(numbers[2]) <= PART_BYTES):
        detail = f"part: must be START-LENGTH, with a length of 1 to {PART_BYTES:,} bytes"
        raise Refusal(Code.INVALID_FILE, detail)
    start, length = int(numbers[1]), int(numbers[2])
    if isinstance(store, Store):
        with contextlib.suppress(Refusal):  # It may have been set aside.
            return await store.get_part(session, sha256, start, length)
    found, at = bytearray(), 0
    async for data in (await garbage_collector.find(store, session, sha256))[1]:
        found += data[max(0, start - at) : start + length - at]
        if (at := at + len(data)) >= start + length:
            break
    return bytes(found)

"""Reads a command's output to its end, and keeps a bounded part of it."""

import asyncio

from longhaul.runtime.secrets.mask import Mask
from longhaul_contracts import limits

_LAST_WORDS_CHARS = 2 * limits.KIB
# More is kept until it is masked, so that the cut leaves no half of a secret.
_TAIL_BYTES = 64 * limits.KIB


async def head(stream: asyncio.StreamReader, size_bytes: int) -> bytes:
    kept = bytearray()
    while chunk := await stream.read(limits.MIB):
        kept += chunk[: size_bytes - len(kept)]
    return bytes(kept)


async def last_words(stream: asyncio.StreamReader, mask: Mask) -> str:
    kept = b""
    while chunk := await stream.read(limits.MIB):
        kept = (kept + chunk)[-_TAIL_BYTES:]
    return mask.text(kept.decode(errors="replace"))[-_LAST_WORDS_CHARS:]

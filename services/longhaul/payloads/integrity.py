"""Checks an upload against the size and hash in its grant, whichever store takes it."""

import hashlib
from collections.abc import AsyncIterable, AsyncIterator

from longhaul.extensions.interface import PayloadStore
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.subjects import SessionKey


async def put_checked(
    store: PayloadStore, session: SessionKey, sha256: str, size: int, chunks: AsyncIterable[bytes]
) -> Exception | None:
    """Gives what was wrong with the upload, if anything was. What it raises is the store's."""
    fault: Exception | None = None

    async def watched() -> AsyncIterator[bytes]:
        nonlocal fault
        try:
            async for chunk in _checked(chunks, sha256, size):
                yield chunk
        except Exception as error:
            fault = error
            raise

    body = watched()
    try:
        await store.put(session, sha256, size, body)
        async for _ in body:  # A store that has the payload already need not read it.
            pass
    except Exception:
        if not fault:
            raise
    return fault


async def _checked(chunks: AsyncIterable[bytes], sha256: str, size: int) -> AsyncIterator[bytes]:
    """Runs one chunk behind, so that a store never has all the bytes of a wrong body."""
    digest, received, held = hashlib.sha256(), 0, b""
    async for chunk in chunks:
        if (received := received + len(chunk)) > size:
            break
        if chunk:
            digest.update(chunk)
            if held:
                yield held
            held = chunk
    if (received, digest.hexdigest()) != (size, sha256):
        detail = "The body does not have the size and SHA-256 that the grant names."
        raise Refusal(Code.PAYLOAD_MISMATCH, detail)
    yield held

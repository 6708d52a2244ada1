"""Removes a deleted session's payloads, and dropped packs, at the journal's request."""

import asyncio
import time

from longhaul.extensions import loader
from longhaul.extensions.interface import PayloadStore, RemovingStore
from longhaul.payloads.garbage_collector import aside
from longhaul.payloads.store import Store
from longhaul.retention import messages
from longhaul.retention.pack_messages import Remove, Removed
from longhaul_contracts.chunks import packs_of
from longhaul_contracts.errors import Code, Refusal

# Both are well within the journal's claim on the deletion, past which the id may be used again.
_BATCH_SECONDS = 3
_LONGEST_SECONDS = 10
_UNABLE = "Its payloads are left in the extension's store, which has no way to remove them."


async def erase(store: PayloadStore, request: messages.Erase) -> messages.Erased:
    session = request.session
    if not session.well_formed:
        raise Refusal(Code.UNKNOWN_SESSION, "There is no such session.")
    if not isinstance(store, RemovingStore):
        return messages.Erased(done=True, note=_UNABLE)
    until = time.monotonic() + _BATCH_SECONDS
    with loader.blamed("The payload store"):
        async with asyncio.timeout(_LONGEST_SECONDS):
            for place in (session, aside(session)):
                async for each in store.kept(*place):
                    await store.remove(place, each.sha256)
                    if time.monotonic() > until:
                        return messages.Erased(done=False)
                if isinstance(store, Store):
                    await store.remove_partial_uploads(place)
    return messages.Erased(done=True)


async def remove_packs(store: PayloadStore, request: Remove) -> Removed:
    if not isinstance(store, RemovingStore):
        return Removed(hashes=request.hashes, is_able=False)
    packs, removed = packs_of(request.tenant), []
    until = time.monotonic() + _BATCH_SECONDS
    with loader.blamed("The payload store"):
        async with asyncio.timeout(_LONGEST_SECONDS):
            for sha256 in request.hashes:
                for place in (aside(packs), packs):
                    await store.remove(place, sha256)
                removed.append(sha256)
                if time.monotonic() > until:
                    break
    return Removed(hashes=removed, is_able=True)

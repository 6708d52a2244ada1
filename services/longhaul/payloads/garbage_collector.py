"""Removes the payloads that nothing refers to, in two steps a grace period apart.

An old payload may be uploaded again, and named by an event, just as it is judged unreferenced. So
it is first only set aside, where reads still find it and no upload lands. A grace period later it
is judged again, and then either put back or removed.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterable, AsyncIterator, Iterator

from longhaul.bus.connection import Bus
from longhaul.extensions import loader
from longhaul.extensions.interface import KeptPayload, PayloadStore, RemovingStore
from longhaul.retention import messages
from longhaul.transport.request_reply import ask
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.subjects import SessionKey

# No session's token starts so.
_ASIDE = "x="
_ROUNDS_PER_GRACE = 4
_POLL_SECONDS = 60
_SHORTEST_POLL_SECONDS = 0.1
_SIFT_SECONDS = 600

_logger = logging.getLogger(__name__)


def aside(session: SessionKey) -> SessionKey:
    return SessionKey(session.tenant, _ASIDE + session.token)


def owner(place: SessionKey) -> SessionKey:
    return SessionKey(place.tenant, place.token.removeprefix(_ASIDE))


async def find(
    store: PayloadStore, session: SessionKey, sha256: str
) -> tuple[int, AsyncIterable[bytes]]:
    """Looks in the session's own place last too, since the payload may just have been put back."""
    for place in (session, aside(session)) if isinstance(store, RemovingStore) else ():
        with _unless_missing():
            return await store.get(place, sha256)
    return await store.get(session, sha256)


async def collect_forever(bus: Bus, store: RemovingStore, grace_seconds: float) -> None:
    pause = max(_SHORTEST_POLL_SECONDS, min(_POLL_SECONDS, grace_seconds / _ROUNDS_PER_GRACE))
    while True:
        await asyncio.sleep(pause)
        for tenant in bus.settings.served_tenants:
            with contextlib.suppress(Refusal), loader.blamed("Collecting payloads"):
                try:
                    await collect(bus, store, tenant, grace_seconds)
                except Refusal as refusal:
                    _logger.warning("The payloads of %s were not collected: %s", tenant, refusal)


async def collect(bus: Bus, store: RemovingStore, tenant: str, grace_seconds: float) -> None:
    begin = messages.Begin(tenant=tenant, seconds=grace_seconds / _ROUNDS_PER_GRACE)
    if not (begun := await ask(bus.nats, messages.BEGIN, begin, messages.Begun)).go:
        return
    until_ms = int(1000 * (time.time() - grace_seconds))

    async def due() -> AsyncIterator[KeptPayload]:
        async for each in store.kept(tenant):
            # A log only grows, so what it has once referred to needs no second look.
            since_ms = begun.examined_until_ms if owner(each.session) == each.session else 0
            if max(since_ms, begun.born_ms) <= each.stored_at_ms < until_ms:
                yield each

    is_whole = True
    async for place, hashes in _by_place(due()):
        is_whole &= await _collect_batch(bus, store, place, hashes)
    if is_whole:
        await ask(
            bus.nats, messages.END, messages.End(tenant=tenant, until_ms=until_ms), messages.End
        )


async def _by_place(
    payloads: AsyncIterable[KeptPayload],
) -> AsyncIterator[tuple[SessionKey, list[str]]]:
    place, hashes = None, list[str]()
    async for each in payloads:
        if place and (each.session != place or len(hashes) == messages.HASHES_AT_ONCE):
            yield place, hashes
            hashes = []
        place = each.session
        hashes.append(each.sha256)
    if place:
        yield place, hashes


async def _collect_batch(
    bus: Bus, store: RemovingStore, place: SessionKey, hashes: list[str]
) -> bool:
    session = owner(place)
    sift = messages.Sift(session=session, hashes=hashes)
    sifted = await ask(bus.nats, messages.SIFT, sift, messages.Sifted, _SIFT_SECONDS)
    if sifted.unreferenced is None:
        return False
    unreferenced = set(sifted.unreferenced)
    for sha256 in hashes:
        if place == session:
            if sha256 in unreferenced:
                await _move(store, sha256, session, aside(session))
        elif sha256 in unreferenced:
            await store.remove(place, sha256)
        else:
            await _move(store, sha256, place, session)
    return True


async def _move(store: RemovingStore, sha256: str, source: SessionKey, target: SessionKey) -> None:
    with _unless_missing():
        await store.put(target, sha256, *await store.get(source, sha256))
        await store.remove(source, sha256)


@contextlib.contextmanager
def _unless_missing() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        if refusal.code != Code.UNKNOWN_PAYLOAD:
            raise

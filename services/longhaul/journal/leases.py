"""Workers' leases: renewing them, giving them sessions, and taking those back when they expire."""

import asyncio
import logging
import time
from functools import partial

from nats.aio.msg import Msg

from longhaul.bus.connection import BUS_ERRORS, Bus
from longhaul.core.decide import Attach, LeaseLost
from longhaul.log.database import Database
from longhaul.log.draft import Draft
from longhaul.log.writer import Writer
from longhaul_contracts import work
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.subjects import SessionKey

_TICKS_PER_LEASE = 6
_SESSIONS_AT_ONCE = 256

_logger = logging.getLogger(__name__)


class Leases:
    """`bus` and `db` are connections of its own, so that a backlog of events expires nothing."""

    def __init__(self, bus: Bus, db: Database, writer: Writer) -> None:
        self._bus = bus
        self._db = db
        self._writer = writer
        self._seconds = bus.settings.lease_seconds

    async def renew(self, message: Msg) -> work.Renewed:
        request = work.Renew.model_validate_json(message.data, extra="ignore")
        values = {**request.model_dump(), "seconds": self._seconds}
        if request.last:
            await self._db.run("leases.end", values)
            await self._release_orphans()
            return work.Renewed(seconds=0, held=[])
        if request.first:
            await self._db.run("leases.take", values)
        rows = await self._db.run("leases.renew", values)
        if not rows:
            raise Refusal(Code.FENCED, "The lease has expired.")
        held = [
            work.Held(session=SessionKey(tenant, token), head=head)
            for tenant, token, head in rows
            if tenant
        ]
        return work.Renewed(seconds=self._seconds, held=held)

    async def claim(self, message: Msg) -> work.Claimed:
        request = work.Claim.model_validate_json(message.data, extra="ignore")
        values = {
            "lease": request.lease,
            "tenants": self._bus.settings.served_tenants,
            "limit": min(request.slots, _SESSIONS_AT_ONCE),
        }
        attempts = [
            self._writer.change(SessionKey(tenant, token), partial(_attach, request.lease, worker))
            for tenant, token, worker in await self._db.run("leases.claimable", values)
        ]
        # One damaged session must not keep the others from a worker.
        results = await asyncio.gather(*attempts, return_exceptions=True)
        return work.Claimed(held=[each for each in results if isinstance(each, work.Held)])

    async def expire_forever(self) -> None:
        """Expires leases only after a whole period in which renewals could have come through."""
        tick = self._seconds / _TICKS_PER_LEASE
        healthy_since = last_tick = time.monotonic()
        reconnects = self._bus.nats.stats["reconnects"]
        while True:
            await asyncio.sleep(tick)
            try:
                await self._bus.nats.flush(timeout=max(1, round(tick)))
                now = time.monotonic()
                if now - last_tick > 3 * tick or reconnects != self._bus.nats.stats["reconnects"]:
                    healthy_since, reconnects = now, self._bus.nats.stats["reconnects"]
                last_tick = now
                if now - healthy_since >= self._seconds:
                    await self._db.run("leases.expire")
                await self._release_orphans()
            except (Refusal, *BUS_ERRORS):
                healthy_since = time.monotonic()

    async def _release_orphans(self) -> None:
        rows = await self._db.run("leases.orphans", {"limit": _SESSIONS_AT_ONCE})
        releases = [
            self._writer.change(SessionKey(tenant, token), partial(_lose, lease))
            for tenant, token, lease in rows
        ]
        for failure in filter(None, await asyncio.gather(*releases, return_exceptions=True)):
            _logger.error("A session could not be taken from its lost worker: %r", failure)


def _attach(lease: str, worker: str, draft: Draft) -> work.Held | None:
    if not draft.apply(Attach(worker)):
        return None
    draft.lease = lease
    return work.Held(session=draft.key, head=draft.state.head)


def _lose(lease: str, draft: Draft) -> None:
    if draft.lease == lease:
        draft.apply(LeaseLost())

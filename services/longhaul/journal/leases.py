"""Workers' leases: renewing them, giving them sessions, and taking those back when they expire."""

import asyncio
import contextlib
import time
from datetime import datetime
from functools import partial

from longhaul.bus.connection import BUS_ERRORS, Bus
from longhaul.core.session.decide import Attach, LeaseLost
from longhaul.journal import operator_rules, scheduler
from longhaul.log.database import Database
from longhaul.log.unit_of_work import UnitOfWork
from longhaul.log.writer import Writer
from longhaul_contracts import work
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.events import GuardsConfigured
from longhaul_contracts.subjects import SessionKey

_TICKS_PER_LEASE = 6
_SESSIONS_AT_ONCE = 256


class Leases:
    """`bus` and `db` are connections of its own, so that a backlog of events expires nothing."""

    def __init__(self, bus: Bus, db: Database, writer: Writer) -> None:
        self._bus = bus
        self._db = db
        self._writer = writer
        self._seconds = bus.settings.lease_seconds
        self._rules = operator_rules.by_tenant(bus.settings)
        self._scheduler = scheduler.Scheduler(db, bus.settings)
        self._may_have_orphans = asyncio.Event()

    async def renew(self, request: work.Renew) -> work.Renewed:
        values = {**request.model_dump(), "seconds": self._seconds}
        if request.last:
            await self._db.run("leases.end", values)
            self._may_have_orphans.set()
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

    async def claim(self, request: work.Claim) -> work.Claimed:
        if request.only:
            values = {"lease": request.lease}
            if not (owners := await self._db.run("leases.session_of_sandbox", values)):
                return work.Claimed(held=[])
            if owners != [request.only]:
                detail = "The sandbox belongs to another session than its worker has recorded."
                raise Refusal(Code.SUPERVISOR_MULTIPLE_BINDINGS, detail)
        held = await self._attach(request) if request.slots else []
        loads = await self._scheduler.loads(request.lease, is_full=not request.slots)
        return work.Claimed(
            held=held,
            held_back=scheduler.held_back(loads) or None,
            crowding=None if request.slots else scheduler.crowding(loads),
            fates=await self._fates(request.lease, request.kept) if request.kept else None,
        )

    async def _fates(self, lease: str, kept: list[SessionKey]) -> dict[str, list[SessionKey]]:
        tenants, tokens = map(list, zip(*kept, strict=True))
        values = {"lease": lease, "tenants": tenants, "tokens": tokens}
        fates: dict[str, list[SessionKey]] = {}
        for tenant, token, fate in await self._db.run("leases.fates", values):
            fates.setdefault(fate, []).append(SessionKey(tenant, token))
        return fates

    async def _attach(self, request: work.Claim) -> list[work.Held]:
        slots = min(request.slots, _SESSIONS_AT_ONCE)
        chosen = await self._scheduler.choose(request.lease, slots, self._writer.folding)
        attempts = [
            self._writer.tend(
                each.key,
                partial(_attach, request.lease, each, self._rules[each.tenant]),
                "giving it to a worker",
            )
            for each in chosen
        ]
        held = list(filter(None, await asyncio.gather(*attempts)))
        if len(held) == request.slots:  # It is full, so others may take what was left to it.
            with contextlib.suppress(*BUS_ERRORS):
                await self._bus.nats.publish(work.wake_subject(chosen[0].pool), b"")
        return held

    async def expire_forever(self) -> None:
        """Expires leases only after a whole period in which renewals could have come through."""
        tick = self._seconds / _TICKS_PER_LEASE
        healthy_since: datetime | None = None
        last_tick, reconnects = 0.0, 0
        while True:
            try:
                await self._bus.nats.flush(timeout=max(1, round(tick)))
                [(now, has_work)] = await self._db.run("leases.now")
                late, last_tick = time.monotonic() - last_tick > 3 * tick, time.monotonic()
                if late or reconnects != self._bus.nats.stats["reconnects"]:
                    healthy_since, reconnects = None, self._bus.nats.stats["reconnects"]
                    continue  # `now` may be from before the stall.
                healthy_since = healthy_since or now
                if has_work and (now - healthy_since).total_seconds() >= self._seconds:
                    values = {"now": now, "healthy_since": healthy_since, "seconds": self._seconds}
                    await self._db.run(
                        "leases.expire", values | {"gone": self._scheduler.gone_seconds}
                    )
                if has_work:
                    self._may_have_orphans.set()
            except (Refusal, *BUS_ERRORS):
                healthy_since = None
            await asyncio.sleep(tick)

    async def release_forever(self) -> None:
        """Takes sessions back from ended leases. This may wait on the log; a tick must not."""
        while True:
            await self._may_have_orphans.wait()
            self._may_have_orphans.clear()
            with contextlib.suppress(Refusal):
                rows = await self._db.run("leases.orphans", {"limit": _SESSIONS_AT_ONCE})
                releases = [
                    self._writer.tend(
                        SessionKey(tenant, token),
                        partial(_lose, lease, excused),
                        "taking it from a lost worker",
                    )
                    for tenant, token, lease, excused in rows
                ]
                await asyncio.gather(*releases)


def _attach(
    lease: str, chosen: scheduler.Claimable, configured: GuardsConfigured, unit: UnitOfWork
) -> work.Held | None:
    if chosen.placed_by not in (None, unit.connection_generation):
        return None  # A later connection has moved it to another sandbox.
    unit.apply(configured)
    if not unit.apply(Attach(chosen.worker, chosen.host)):
        return None
    unit.lease = lease
    return work.Held(session=unit.key, head=unit.state.head)


def _lose(lease: str, excused: bool, unit: UnitOfWork) -> None:
    if unit.lease == lease:
        unit.apply(LeaseLost(excused))

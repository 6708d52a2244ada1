"""Reads an installation's load and lag: its workers, pools, tenants and unpublished events."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from longhaul.log.database import Database
from longhaul.settings import Settings

_SET_ASIDE_SHOWN = 100


@dataclass(frozen=True)
class WorkerStatus:
    name: str
    host: str
    pool: str
    slots: int
    attached: int
    sandbox: str | None


@dataclass(frozen=True)
class PoolStatus:
    name: str
    workers: int
    slots: int
    attached: int
    # Sessions that wait for a worker, and of those the ones that their tenant's limit holds back.
    queued: int
    held_back: int
    longest_wait_seconds: float

    @property
    def demand(self) -> int:
        """The slots that it could use now."""
        return self.attached + self.queued - self.held_back


@dataclass(frozen=True)
class TenantStatus:
    name: str
    attached: int
    limit: int | None
    queued: int
    # Of its checkpoints' packs.
    stored_bytes: int
    quota_bytes: int


@dataclass(frozen=True)
class SetAside:
    tenant: str
    # As subjects spell it.
    session: str
    reason: str


@dataclass(frozen=True)
class Status:
    workers: list[WorkerStatus]
    pools: list[PoolStatus]
    tenants: list[TenantStatus]
    unpublished_events: int
    oldest_unpublished_seconds: float
    sessions_set_aside: int
    # The first of them.
    set_aside: list[SetAside]


class _Share(NamedTuple):
    """A tenant's sessions in one pool."""

    tenant: str
    pool: str
    attached: int
    queued: int
    longest_wait_seconds: float


async def read(db: Database, settings: Settings) -> Status:
    """Of the tenants that `settings` serves. A pool is listed if it is configured or in use."""
    served = {"tenants": settings.served_tenants}
    workers = [WorkerStatus(*row) for row in await db.run("status.workers")]
    shares = list(map(_Share._make, await db.run("status.sessions", served)))
    [(unpublished, age)] = await db.run("status.unpublished", served)
    stored = dict(await db.run("status.stored", served))
    tenants = {
        name: _tenant(name, settings, shares, stored.get(name, 0))
        for name in settings.served_tenants
    }
    names = {
        *settings.known_pools,
        *(each.pool for each in workers),
        *(each.pool for each in shares),
    }
    pools = [_pool(name, workers, shares, tenants) for name in sorted(names)]
    damaged = await db.run("status.set_aside", served | {"limit": _SET_ASIDE_SHOWN})
    return Status(
        workers,
        pools,
        list(tenants.values()),
        unpublished,
        max(age, 0),
        sessions_set_aside=damaged[0][-1] if damaged else 0,
        set_aside=[SetAside(*row[:-1]) for row in damaged],
    )


def _tenant(name: str, settings: Settings, shares: Sequence[_Share], stored: int) -> TenantStatus:
    own = [each for each in shares if each.tenant == name]
    attached, queued = sum(each.attached for each in own), sum(each.queued for each in own)
    limit, quota = settings.concurrency_of(name), settings.quota_bytes_of(name)
    return TenantStatus(name, attached, limit, queued, stored, quota)


def _pool(
    name: str,
    workers: Sequence[WorkerStatus],
    shares: Sequence[_Share],
    tenants: dict[str, TenantStatus],
) -> PoolStatus:
    slots = [each.slots for each in workers if each.pool == name]
    own = [each for each in shares if each.pool == name]
    return PoolStatus(
        name=name,
        workers=len(slots),
        slots=sum(slots),
        attached=sum(each.attached for each in own),
        queued=sum(each.queued for each in own),
        held_back=sum(_held_back(each.queued, tenants[each.tenant]) for each in own),
        longest_wait_seconds=max((each.longest_wait_seconds for each in own), default=0),
    )


def _held_back(queued: int, tenant: TenantStatus) -> int:
    if tenant.limit is None:
        return 0
    return max(0, queued - max(0, tenant.limit - tenant.attached))

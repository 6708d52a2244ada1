"""Shares a pool's slots fairly between tenants, within each one's limit.

A free slot goes to the tenant that has the fewest, and among equals to the one served longest ago.
A worker with none free is told who should give one up, since a session with a long queue of prompts
would otherwise keep its slot for good. A session whose files are on another worker's disk is left
to that worker for a while.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from longhaul.log.database import Database
from longhaul.settings import Settings
from longhaul_contracts.subjects import SessionKey

# Workers ask every second, so after this long none has had a slot for the session.
_PASSED_OVER_SECONDS = 2
_COUNTED_SESSIONS = 1000
# A worker that has room and a session's files, but has not claimed it by then, is taken to hang.
_FIRST_CHOICE_SECONDS = 3
# For so many lease periods a session waits for the return of the disk that has its only copy.
_ONLY_COPY_LEASES = 20


class Claimable(NamedTuple):
    tenant: str
    token: str
    worker: str
    host: str
    pool: str
    # The connection that named the lease's sandbox, if it has one.
    placed_by: int | None

    @property
    def key(self) -> SessionKey:
        return SessionKey(self.tenant, self.token)


class TenantLoad(NamedTuple):
    """A tenant's sessions, as one worker sees them."""

    tenant: str
    attached: int
    in_pool: int
    on_worker: int
    queued: int
    # One that this worker could take has been passed over.
    starved: bool
    limit: int | None

    @property
    def at_limit(self) -> bool:
        return self.limit is not None and self.attached >= self.limit


class Scheduler:
    def __init__(self, db: Database, settings: Settings) -> None:
        self.gone_seconds = _ONLY_COPY_LEASES * settings.lease_seconds
        self._db = db
        # Each tenant's limit. The one served longest ago is first.
        self._limits = {each: settings.concurrency_of(each) for each in settings.served_tenants}
        self._limited = any(each is not None for each in self._limits.values())

    def _values(self, lease: str) -> dict[str, Any]:
        return {"lease": lease, "tenants": list(self._limits), "most": list(self._limits.values())}

    async def choose(self, lease: str, slots: int, folding: Sequence[int] = ()) -> list[Claimable]:
        values = {**self._values(lease), "limit": slots, "folding": list(folding)}
        values |= {"moment": _FIRST_CHOICE_SECONDS, "gone": self.gone_seconds}
        chosen = list(map(Claimable._make, await self._db.run("leases.claimable", values)))
        for tenant in dict.fromkeys(each.tenant for each in chosen):
            most = self._limits[tenant] = self._limits.pop(tenant)
            if most is not None:
                tokens = [each.token for each in chosen if each.tenant == tenant]
                values = {"tenant": tenant, "tokens": tokens, "most": most}
                seated = {token for (token,) in await self._db.run("leases.seat", values)}
                chosen = [each for each in chosen if each.tenant != tenant or each.token in seated]
        return chosen

    async def loads(self, lease: str, is_full: bool) -> list[TenantLoad]:
        """None where they could change nothing."""
        if not (self._limited or (is_full and len(self._limits) > 1)):
            return []
        values = {"seconds": _PASSED_OVER_SECONDS, "limit": _COUNTED_SESSIONS}
        rows = await self._db.run("leases.standings", self._values(lease) | values)
        return list(map(TenantLoad._make, rows))


def held_back(loads: Iterable[TenantLoad]) -> dict[str, int]:
    """How many sessions each tenant's limit keeps waiting."""
    return {each.tenant: each.queued for each in loads if each.at_limit and each.queued}


def crowding(loads: Sequence[TenantLoad]) -> str | None:
    """The tenant on this worker that has more than its share of the pool, while another waits."""
    starved = [each.in_pool for each in loads if each.starved and not each.at_limit]
    present = [each for each in loads if each.on_worker]
    if not (starved and present):
        return None
    largest = max(present, key=lambda each: each.in_pool)
    # Moving one slot must make things fairer, or else give a tenant with nothing its turn.
    return largest.tenant if largest.in_pool > min(starved) + 1 or min(starved) == 0 else None

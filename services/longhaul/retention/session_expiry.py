"""Deletes the sessions that have been idle for longer than their tenant's retention period."""

import asyncio
import contextlib

from longhaul.log.database import Database, Unavailable
from longhaul.settings import Settings

_LONGEST_PAUSE_SECONDS = 600
_SHORTEST_PAUSE_SECONDS = 0.1
_LOOKED_AT_ONCE = 5000
_MARKED_AT_ONCE = 50
_BACKLOG_SECONDS = 1


async def expire_forever(db: Database, settings: Settings) -> None:
    retention = settings.retention
    async with asyncio.TaskGroup() as tasks:
        for tenant in settings.served_tenants:
            if seconds := retention.seconds_of(tenant):
                tasks.create_task(_expire_tenant(db, tenant, seconds))


async def _expire_tenant(db: Database, tenant: str, seconds: float) -> None:
    while True:
        with contextlib.suppress(Unavailable):
            await expire(db, tenant, seconds)
        await asyncio.sleep(max(_SHORTEST_PAUSE_SECONDS, min(seconds / 10, _LONGEST_PAUSE_SECONDS)))


async def expire(db: Database, tenant: str, seconds: float) -> None:
    """Goes no faster than sessions are erased, so that a mistaken setting can still be undone."""
    values = {"tenant": tenant, "seconds": seconds}
    values |= {"window": _LOOKED_AT_ONCE, "limit": _MARKED_AT_ONCE}
    after = 0
    while after is not None:
        [(backlog,)] = await db.run("deletions.backlog", values)
        if backlog >= _MARKED_AT_ONCE:
            await asyncio.sleep(_BACKLOG_SECONDS)
        else:
            [(after,)] = await db.run("deletions.expire", values | {"after": after})

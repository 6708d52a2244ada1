"""Keeps asking Postgres and JetStream what readiness and the gauges need to know."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine
from operator import attrgetter
from typing import Any

import psycopg

from longhaul.bus.connection import BUS_ERRORS, Bus
from longhaul.log import database
from longhaul.log.admin import status
from longhaul.log.database import Database, Unavailable
from longhaul.observability.health import Health, Reading
from longhaul.observability.metrics import Gauge, Metrics, Readings
from longhaul_contracts import subjects

_POSTGRES_SECONDS = 1
_POSTGRES_LAPSES_SECONDS = 4
_STATUS_SECONDS = 2
_STREAMS_SECONDS = 5
_FIGURES_LAPSE_SECONDS = 15
_OF_POOLS: dict[Gauge, str] = {
    "leases": "workers",
    "slots": "slots",
    "sessions.attached": "attached",
    "sessions.queued": "queued",
    "sessions.held_back": "held_back",
    "queue.wait": "longest_wait_seconds",
}
_OF_THE_LOG: dict[Gauge, str] = {
    "unpublished.events": "unpublished_events",
    "sessions.set_aside": "sessions_set_aside",
    "unpublished.age": "oldest_unpublished_seconds",
}

_logger = logging.getLogger(__name__)


def loops(
    health: Health, metrics: Metrics, db: Database, bus: Bus, *, is_journal: bool
) -> list[Coroutine[Any, Any, None]]:
    """Connects `health` and the gauges to readings, and gives the loops that renew those."""
    postgres = health.postgres = Reading(_POSTGRES_LAPSES_SECONDS)
    postgres.renew(True)  # It has just been asked for its schema.
    metrics.start_counting()
    probing = _probe_postgres(bus.settings.required("postgres_url"), postgres)
    if not is_journal:
        return [probing]
    figures: Reading[status.Status] = Reading(_FIGURES_LAPSE_SECONDS)
    commands: Reading[Readings] = Reading(_FIGURES_LAPSE_SECONDS)
    _show(lambda: figures.value if postgres.value else None, health, metrics)
    metrics.gauge("commands.waiting", lambda: commands.value or ())
    return [probing, _read_status(db, bus, figures), _count_commands(bus, commands)]


def _show(known: Callable[[], status.Status | None], health: Health, metrics: Metrics) -> None:
    """What is unknown is left out: a zero would scale the workers down, and silence alerts."""

    def demand() -> dict[str, dict[str, int]] | None:
        if not (now := known()):
            return None
        return {
            pool.name: {"queued": pool.queued, "attached": pool.attached, "demand": pool.demand}
            for pool in now.pools
        }

    def of_pools(read: Callable[[status.PoolStatus], float]) -> Callable[[], Readings]:
        return lambda: [(read(p), {"pool": p.name}) for p in now.pools] if (now := known()) else ()

    def of_the_log(read: Callable[[status.Status], float]) -> Callable[[], Readings]:
        return lambda: [(read(now), {})] if (now := known()) else ()

    health.pools = demand
    for name, field in _OF_POOLS.items():
        metrics.gauge(name, of_pools(attrgetter(field)))
    for name, field in _OF_THE_LOG.items():
        metrics.gauge(name, of_the_log(attrgetter(field)))


async def _probe_postgres(url: str, reading: Reading[bool]) -> None:
    # On a connection of its own, so that a busy process is not taken for one that is cut off.
    async with database.connect(url, connections=1) as db:
        while True:
            try:
                reading.renew(await db.run("probes.writable") == [(True,)])
            except (Unavailable, psycopg.Error):
                reading.renew(False)
            await asyncio.sleep(_POSTGRES_SECONDS)


async def _read_status(db: Database, bus: Bus, reading: Reading[status.Status]) -> None:
    told = False
    while True:
        try:
            reading.renew(await status.read(db, bus.settings))
            told = False
        except Unavailable:
            reading.renew(None)
        except psycopg.Error as error:  # One damaged event must not end the journal.
            reading.renew(None)
            if not told:
                _logger.error("The gauges cannot be read: %s", database.first_line(error))
            told = True
        await asyncio.sleep(_STATUS_SECONDS)


async def _count_commands(bus: Bus, reading: Reading[Readings]) -> None:
    """The `cmd` streams are work queues, which keep only what has not been handled."""
    jetstream = bus.nats.jetstream(timeout=2)

    async def count(tenant: str) -> Readings:
        with contextlib.suppress(*BUS_ERRORS):
            info = await jetstream.stream_info(subjects.stream_name(tenant, "cmd"))
            return [(info.state.messages, {"tenant": tenant})]
        return []

    while True:
        counts = await asyncio.gather(*map(count, bus.settings.served_tenants))
        reading.renew([each for found in counts for each in found])
        await asyncio.sleep(_STREAMS_SECONDS)

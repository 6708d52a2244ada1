"""Opens the log for the services of one process: its database, writer and publisher."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from longhaul import background
from longhaul.bus import streams
from longhaul.bus.connection import Bus
from longhaul.log import database, migrations
from longhaul.log.database import Database
from longhaul.log.publisher import Publisher
from longhaul.log.writer import Writer
from longhaul.observability import telemetry
from longhaul.observability.health import Health
from longhaul.transport.payloads import Payloads


@dataclass(frozen=True)
class Log:
    db: Database
    writer: Writer
    publisher: Publisher


@contextlib.asynccontextmanager
async def lifespan(bus: Bus, health: Health, *, is_journal: bool) -> AsyncIterator[Log]:
    """Waits for Postgres and JetStream for as long as it takes."""
    settings, metrics = bus.settings, health.metrics
    url = settings.required("postgres_url")
    if settings.migrate:
        await migrations.migrate_when_reachable(url)
    else:
        await migrations.await_migration(url)
    await streams.ensure_when_ready(bus)
    async with database.connect(url) as db:
        loops: list[background.Loop] = []
        commit_metrics = None
        if metrics or telemetry.is_exported("TRACES"):
            from longhaul.log.commit_metrics import CommitMetrics

            commit_metrics = CommitMetrics(db, metrics)
            loops.append(commit_metrics.spans.make_forever())
        if metrics:
            from longhaul.log import probes

            loops += probes.loops(health, metrics, db, bus, is_journal=is_journal)
        publisher = Publisher(db, bus, settings.served_tenants, metrics)
        writer = Writer(db, publisher, Payloads(bus.nats).put, commit_metrics)
        async with background.running(
            *loops,
            writer.run(),
            publisher.publish_forever(),
            publisher.mark_forever(),
            publisher.sweep_forever(),
        ):
            yield Log(db, writer, publisher)

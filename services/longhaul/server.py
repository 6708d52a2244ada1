"""Runs any mix of services in one process. Each loads only the code that it needs."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Collection, Coroutine
from typing import TYPE_CHECKING, Any

from nats.js.errors import APIError, ServiceUnavailableError

from longhaul.bus import stalled_streams, streams, threaded
from longhaul.bus.connection import BUS_ERRORS, Bus, connect
from longhaul.observability import telemetry
from longhaul.observability.health import Health, reporting
from longhaul.settings import BadSettings, Settings

if TYPE_CHECKING:
    from longhaul.binder.config import BinderConfig
    from longhaul.log.database import Database
    from longhaul.log.writer import Writer

SERVICES = ("binder", "journal", "rpc", "payloads", "runtime")
# `all` takes it in only where gateway.listen is set, so that no port opens unasked.
GATEWAY = "gateway"

_RETRY_SECONDS = 0.1

_logger = logging.getLogger(__name__)

Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]


async def serve(
    names: Collection[str], settings: Settings, stop: asyncio.Event, on_ready: Callable[[], None]
) -> None:
    """Returns once `stop` is set and the services have wound down."""
    health, rules, dedication = Health(), None, None
    # These come first, so that a mistake in them is told without waiting for a server.
    if "binder" in names:
        from longhaul.binder.config import BinderConfig

        rules = BinderConfig.load(settings)
    if "runtime" in names:
        from longhaul.runtime import dedicated

        if dedication := await dedicated.load(settings):
            health.details = dedication.details
    if GATEWAY in names:
        from longhaul.gateway import service as gateway

        catalog = gateway.Catalog.load(settings)
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(reporting(health, names, settings))
        spawn = await stack.enter_async_context(_background())
        try:
            # Starting waits for NATS and Postgres without limit, so `stop` must cut it short.
            async with asyncio.timeout(None) as start:
                watcher = spawn(_cut_short(stop, start))
                bus, lease_bus = await _start(names, settings, rules, health, stack)
                connections = [bus.nats, lease_bus.nats]
                if "runtime" in names:
                    renewing = await stack.enter_async_context(threaded.connect(settings, "leases"))
                    connections.append(renewing.bus.nats)
                    watch = await stack.enter_async_context(_background())
                    watch(renewing.bus.watch())
                if GATEWAY in names:
                    loops = await stack.enter_async_context(gateway.serving(settings, catalog))
                    run = await stack.enter_async_context(_background())
                    for loop in loops:
                        run(loop())
                watcher.cancel()
        except TimeoutError:
            if not stop.is_set():
                raise
            return
        stack.push_async_callback(bus.stop_listening)

        def ready() -> None:
            health.connections = connections
            on_ready()

        if "runtime" in names:
            from longhaul.runtime import worker

            await worker.run(bus, renewing, dedication, stop, ready)
        else:
            ready()
            await stop.wait()


async def _cut_short(stop: asyncio.Event, timeout: asyncio.Timeout) -> None:
    await stop.wait()
    with contextlib.suppress(RuntimeError):  # Starting has failed, and is being wound up.
        timeout.reschedule(0)


@contextlib.asynccontextmanager
async def _background() -> AsyncIterator[Spawn]:
    """Owns loops that never end by themselves: leaving cancels them, and so does one's failure."""
    tasks: list[asyncio.Task[None]] = []
    async with asyncio.TaskGroup() as group:

        def spawn(loop: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
            tasks.append(group.create_task(loop))
            return tasks[-1]

        try:
            yield spawn
        finally:
            # Until it sticks: on Python 3.11, nats-py and psycopg's pool can drop a cancellation.
            while running := [task for task in tasks if task.cancel()]:
                await asyncio.wait(running, timeout=_RETRY_SECONDS)


async def _start(
    names: Collection[str],
    settings: Settings,
    rules: "BinderConfig | None",
    health: Health,
    stack: contextlib.AsyncExitStack,
) -> tuple[Bus, Bus]:
    has_log = any(each in names for each in ("binder", "journal", "rpc"))
    needed = {"postgres_url": has_log, "payload_store": "payloads" in names}
    for name in (name for name, wanted in needed.items() if wanted):
        settings.required(name)
    bus = lease_bus = await stack.enter_async_context(connect(settings, " ".join(names)))
    if "journal" in names:
        lease_bus = await stack.enter_async_context(connect(settings, "leases"))
    if "payloads" in names:
        from longhaul.payloads import service as payloads

        await stack.enter_async_context(payloads.serving(bus))
    if has_log:
        await _start_log(names, bus, lease_bus, rules, health, stack)
    # Entered last, so that these stop before the connections that they watch are closed.
    watch = await stack.enter_async_context(_background())
    for each in {bus, lease_bus}:
        watch(each.watch())
    await bus.round_trip()
    return bus, lease_bus


async def _start_log(
    names: Collection[str],
    bus: Bus,
    lease_bus: Bus,
    rules: "BinderConfig | None",
    health: Health,
    stack: contextlib.AsyncExitStack,
) -> None:
    from longhaul.log import database, migrations
    from longhaul.log.publisher import Publisher
    from longhaul.log.writer import Writer
    from longhaul.transport.payloads import Payloads

    settings = bus.settings
    url = settings.required("postgres_url")
    if settings.migrate:
        await migrations.migrate_when_reachable(url)
    else:
        await migrations.await_migration(url)
    await _ensure_streams(bus)
    db = await stack.enter_async_context(database.connect(url))
    lease_db = db
    if "journal" in names:
        lease_db = await stack.enter_async_context(database.connect(url, connections=2))
    spawn = await stack.enter_async_context(_background())
    commit_metrics = None
    if health.metrics or telemetry.is_exported("TRACES"):
        from longhaul.log.commit_metrics import CommitMetrics

        commit_metrics = CommitMetrics(db, health.metrics)
        spawn(commit_metrics.spans.make_forever())
    if health.metrics:
        from longhaul.log import probes

        for loop in probes.loops(health, health.metrics, db, bus, is_journal="journal" in names):
            spawn(loop)
    publisher = Publisher(db, bus, settings.served_tenants, health.metrics)
    writer = Writer(db, publisher, Payloads(bus.nats).put, commit_metrics)
    spawn(writer.run())
    spawn(publisher.publish_forever())
    spawn(publisher.mark_forever())
    spawn(publisher.sweep_forever())
    if rules:
        from longhaul.binder.commands import Binder

        binder = Binder(bus, db, writer, rules, health.metrics)
        await binder.start()
        spawn(binder.watch_gaps())
        spawn(binder.tidy_forever())
        spawn(stalled_streams.mend_forever(bus, "cmd"))
    if "rpc" in names:
        from longhaul.rpc import service as rpc

        sender = await rpc.start(bus, db, writer)
        publisher.broker = sender.take
        spawn(sender.send_forever())
        spawn(sender.sweep_forever())
        spawn(stalled_streams.mend_forever(bus, "reply"))
    if "journal" in names:
        await _start_journal(bus, db, lease_bus, lease_db, writer, spawn)


async def _start_journal(
    bus: Bus, db: "Database", lease_bus: Bus, lease_db: "Database", writer: "Writer", spawn: Spawn
) -> None:
    from longhaul.journal import request_expiry
    from longhaul.journal import service as journal
    from longhaul.journal.leases import Leases
    from longhaul.log.admin import rebuild
    from longhaul.retention import checkpoint_expiry, chunk_gc, erasure, session_expiry
    from longhaul.transport.payloads import Payloads

    leases = Leases(lease_bus, lease_db, writer)
    sweeper = chunk_gc.Sweeper(db, Payloads(bus.nats), bus.settings)
    eraser = erasure.Eraser(bus, db, sweeper)
    await journal.start(bus, db, writer, lease_bus, leases, eraser.wake)
    spawn(leases.expire_forever())
    spawn(leases.release_forever())
    spawn(request_expiry.expire_forever(db, writer, bus.settings.served_tenants))
    spawn(rebuild.count_earlier(db))
    spawn(eraser.erase_forever())
    spawn(session_expiry.expire_forever(db, bus.settings))
    spawn(sweeper.sweep_forever())
    spawn(checkpoint_expiry.thin_forever(db, bus.settings))


async def _ensure_streams(bus: Bus) -> None:
    told = ""
    while True:
        try:
            return await streams.ensure(bus, bus.settings.served_tenants)
        except BUS_ERRORS as error:
            if isinstance(error, APIError) and not isinstance(error, ServiceUnavailableError):
                hint = "Check stream_bytes and stream_replicas against the server's limits."
                raise BadSettings(f"NATS refused a stream: {error.description}. {hint}") from None
            if told != (told := str(error) or repr(error)):
                _logger.warning("Waiting for JetStream; is it enabled, on enough nodes? %s", told)
        await asyncio.sleep(_RETRY_SECONDS)

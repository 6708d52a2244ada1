"""`longhaul serve`: named services against the operator's NATS and Postgres."""

import asyncio
import gc
import logging
from collections.abc import Sequence

from longhaul import server
from longhaul.bus.connection import Closed
from longhaul.cli import exits
from longhaul.exception_groups import first_cause
from longhaul.observability import logs, telemetry
from longhaul.settings import BadSettings, Settings
from longhaul_contracts import limits

# Collecting more often keeps each pause short.
_YOUNG_OBJECTS_OF_A_GATEWAY = 5000
_YOUNG_OBJECTS_OF_A_WORKER = 10_000
_BIG_BLOCK_BYTES = 4 * limits.MIB

_logger = logging.getLogger("longhaul")


async def main(settings: Settings, names: list[str], trust: bool) -> int:
    services = (*server.SERVICES, server.GATEWAY)
    everything = services if settings.gateway.listen or settings.edge else server.SERVICES
    chosen = everything if names == ["all"] else tuple(dict.fromkeys(names))
    if unknown := [name for name in chosen if name not in services]:
        known = ", ".join(services)
        raise BadSettings(f"There is no service named {unknown[0]}. Choose from {known}, or all.")
    if trust:
        settings = _trusting(settings, chosen)
    service = telemetry.service_name(chosen)
    logs.configure(settings, service)

    if settings.ready_file:
        settings.ready_file.unlink(missing_ok=True)

    if "runtime" in chosen:
        from longhaul.cli.services.sandbox_setup import fetch_bubblewrap

        await fetch_bubblewrap(settings)

    def ready() -> None:
        # What is loaded stays for good. Looking through it again would pause streams for 0.3 s.
        gc.collect()
        gc.freeze()
        # Once it has freed a block this big, glibc stops mapping fresh pages for each smaller one,
        # which was half of what a page of replay cost.
        bytes(_BIG_BLOCK_BYTES)
        if server.GATEWAY in chosen:
            # Also beside a worker: short pauses for streams matter more than a smaller heap.
            gc.set_threshold(_YOUNG_OBJECTS_OF_A_GATEWAY)
        elif "runtime" in chosen:
            # A session lives long enough to grow old, and leaves some 500 objects behind in cycles.
            # The heap keeps the size that those reach, so the old are collected as often as can be.
            gc.set_threshold(_YOUNG_OBJECTS_OF_A_WORKER, 0, 0)
        _logger.info("Ready: %s", ", ".join(chosen))
        if settings.ready_file:
            settings.ready_file.touch()

    stop = asyncio.Event()
    try:
        with telemetry.tracing(service), exits.on_stop_signal(stop.set):
            await server.serve(chosen, settings, stop, ready)
    except Exception as raised:
        error = first_cause(raised)
        if isinstance(error, BadSettings | ModuleNotFoundError):
            raise error from None
        if not isinstance(error, Closed | OSError):
            _logger.exception("A service failed")
        raise exits.Failure(str(error), exits.TEMPORARY) from None
    return 0


def _trusting(settings: Settings, services: Sequence[str]) -> Settings:
    if "runtime" not in services:
        raise BadSettings("--trust is a worker's flag. Give it where `runtime` is served.")
    if not (pool := settings.known_pools.get(settings.pool)):
        return settings  # The worker refuses a pool that is not configured.
    pool = pool.model_copy(update={"trust": True})
    return settings.model_copy(update={"pools": {**settings.pools, settings.pool: pool}})

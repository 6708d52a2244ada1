"""`longhaul status`: workers, pools, tenants and lag."""

import asyncio
from dataclasses import asdict
from typing import Any

from pydantic.alias_generators import to_camel

from longhaul.bus import streams
from longhaul.bus.connection import BUS_ERRORS, Bus
from longhaul.cli import installations
from longhaul.cli.exits import Failure
from longhaul.cli.operator_connection import connect_as_operator, is_local
from longhaul.cli.tables import print_table
from longhaul.cli.terminal import one_line, print_json
from longhaul.log.admin import status
from longhaul.settings import Settings
from longhaul.stack.address import running_stack
from longhaul_contracts import limits, subjects

_NAME_CHARS = 64


async def main(settings: Settings, as_json: bool) -> int:
    if is_local(settings):
        if not (address := running_stack(data := installations.data_dir(settings))):
            raise Failure(f"No stack is running on {data}. Start one with `longhaul up`.")
        settings = settings.model_copy(update={"tenants": list(address.tenants)})
    async with connect_as_operator(settings.model_copy(update={"migrate": False})) as (db, bus):
        found = await status.read(db, settings)
        commands = await asyncio.gather(*(_commands(bus, each.name) for each in found.tenants))
    if as_json:
        whole = asdict(found, dict_factory=_in_camel_case)
        for tenant, waiting in zip(whole["tenants"], commands, strict=True):
            tenant |= _in_camel_case([("waiting_commands", waiting)])
        print_json(whole)
    else:
        _print(found, commands)
    return 0


async def _commands(bus: Bus, tenant: str) -> int | None:
    """Those that no binder has finished with, if JetStream can say."""
    try:
        stream = subjects.stream_name(tenant, "cmd")
        consumer = await bus.nats.jetstream(timeout=2).consumer_info(stream, streams.BINDERS)
    except BUS_ERRORS:
        return None
    return (consumer.num_pending or 0) + (consumer.num_ack_pending or 0)


def _in_camel_case(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {to_camel(name): value for name, value in fields if value is not None}


def _print(found: status.Status, commands: list[int | None]) -> None:
    workers = [
        (w.name, w.host, w.pool, w.sandbox, f"{w.attached}/{w.slots}") for w in found.workers
    ]
    _table(("WORKER", "HOST", "POOL", "SANDBOX", "SESSIONS"), workers, "No worker holds a lease.")
    pools = [
        (p.name, p.workers, f"{p.attached}/{p.slots}", p.queued, p.held_back, _wait(p))
        for p in found.pools
    ]
    _table(("POOL", "WORKERS", "SESSIONS", "QUEUED", "HELD BACK", "LONGEST WAIT"), pools)
    tenants = [
        (t.name, t.attached, t.limit, t.queued, "unknown" if n is None else n, *_storage(t))
        for t, n in zip(found.tenants, commands, strict=True)
    ]
    _table(
        ("TENANT", "SESSIONS", "LIMIT", "QUEUED", "WAITING COMMANDS", "STORED", "QUOTA"), tenants
    )
    if found.unpublished_events:
        age = f"the oldest for {found.oldest_unpublished_seconds:.1f} s"
        print(f"{found.unpublished_events:,} event(s) wait to be published, {age}.")
    else:
        print("Every event is published.")
    if found.set_aside:
        print(
            f"\n{found.sessions_set_aside:,} damaged session(s) set aside. Run `longhaul verify`."
        )
        for each in found.set_aside:
            print(f"{each.tenant}/{each.session}: {each.reason}")


def _storage(tenant: status.TenantStatus) -> list[str]:
    sizes = tenant.stored_bytes, tenant.quota_bytes
    return [f"{each / limits.MIB:,.1f} MiB" for each in sizes]


def _wait(pool: status.PoolStatus) -> str | None:
    return f"{pool.longest_wait_seconds:.0f} s" if pool.queued else None


def _table(headings: tuple[str, ...], rows: list[Any], if_empty: str = "") -> None:
    cells = [["-" if x is None else one_line(str(x), _NAME_CHARS) for x in row] for row in rows]
    print_table(headings, cells, if_empty)
    print()

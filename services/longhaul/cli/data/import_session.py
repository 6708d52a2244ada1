"""`longhaul import`: a session, from a file that `longhaul export` wrote."""

import contextlib
import sys
from collections.abc import Iterator

from longhaul.archive import session_import
from longhaul.cli import installations
from longhaul.cli.data import archives
from longhaul.cli.exits import Failure
from longhaul.cli.operator_connection import connect_as_operator, is_local
from longhaul.cli.terminal import plain
from longhaul.settings import Settings
from longhaul.transport.payloads import Payloads
from longhaul_contracts.requests import GrantRequest
from longhaul_contracts.subjects import SessionKey


async def main(settings: Settings, name: str) -> int:
    with archives.reading(name) as file:
        checked = await session_import.check(file)
        session_id = checked.bound.body.session_id
        async with contextlib.AsyncExitStack() as stack:
            if is_local(settings):
                local = installations.local_stack(settings, create=True)
                address = await stack.enter_async_context(local)
                if advice := installations.unserved(address, settings.tenant):
                    raise Failure(advice)
            db, bus = await stack.enter_async_context(connect_as_operator(settings))
            payloads = Payloads(bus.nats)
            # Only a tenant that is served gets an answer.
            probe = GrantRequest(get=f"sha256:{checked.heading.digest}")
            await payloads.grant(SessionKey.of(settings.tenant, session_id), probe)
            is_locked = await session_import.add(db, bus.settings, payloads, checked)
    counts = f"{checked.heading.head:,} events and {checked.payloads:,} payloads"
    where = f" into {installations.data_dir(settings)}" if is_local(settings) else ""
    print(f"Imported {session_id!r}{where}: {counts}.")
    for need in _needs(checked, settings, is_locked):
        print(plain(need), file=sys.stderr)
    return 0


def _needs(checked: session_import.Import, settings: Settings, is_locked: bool) -> Iterator[str]:
    if is_locked:
        keys = (
            installations.data_dir(settings) / "secret.keys"
            if is_local(settings)
            else "secret_keys"
        )
        yield (
            "Its ignored files and its agent's home are encrypted under another key. Add the key "
            f"of the installation that exported it to {keys}, or it goes on without them."
        )
    if checked.heading.had_credentials:
        yield "Its credentials did not travel. A reconnect supplies them again."
    if (pool := checked.bound.body.pool) and pool not in settings.known_pools:
        yield f"It runs only on workers of the pool {pool!r}."
    if (host := checked.state.tied_to) and host != settings.host:
        yield f"It works in a folder on the host {host!r}. To go on elsewhere, fork it."

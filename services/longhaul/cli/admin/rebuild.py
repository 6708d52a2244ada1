"""`longhaul rebuild`: rebuilds projections, event streams and the chunk index's counts."""

from longhaul.cli import exits
from longhaul.cli.operator_connection import connect_as_operator
from longhaul.log.admin.rebuild import rebuild
from longhaul.settings import Settings


async def main(settings: Settings, only_set_aside: bool) -> int:
    async with connect_as_operator(settings) as (db, bus):
        rebuilt = await rebuild(db, bus, only_set_aside=only_set_aside)
        for (tenant,) in [] if only_set_aside else await db.run("checks.tenants"):
            await db.run("checks.recount", {"tenant": tenant})
    for key in rebuilt.damaged:
        print(f"{key.tenant}/{key.token}: set aside, as its log is damaged. See `longhaul verify`.")
    if only_set_aside:
        print(f"Brought back {rebuilt.sessions:,} session(s).")
    else:
        print(f"Rebuilt {rebuilt.sessions:,} sessions and published {rebuilt.events:,} events.")
    return exits.FAILED if rebuilt.damaged else 0

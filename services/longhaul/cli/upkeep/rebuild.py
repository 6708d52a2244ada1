"""`longhaul rebuild`: projections and event streams, from the log."""

from longhaul.cli import exits
from longhaul.cli.operating import operating
from longhaul.log.rebuild import rebuild
from longhaul.settings import Settings


async def main(settings: Settings) -> int:
    async with operating(settings) as (db, bus):
        rebuilt = await rebuild(db, bus)
    for key in rebuilt.damaged:
        print(
            f"{key.tenant}/{key.token}: left alone, as its log is damaged. See `longhaul verify`."
        )
    print(f"Rebuilt {rebuilt.sessions:,} sessions and published {rebuilt.events:,} events.")
    return exits.FAILED if rebuilt.damaged else 0

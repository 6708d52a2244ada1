"""The journal's part in memory."""

from longhaul.bus.connection import Bus
from longhaul.log.database import Database


async def serve(bus: Bus, db: Database, queue: str) -> None:
    pass

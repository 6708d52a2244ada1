"""`longhaul configure`: a session's model and limits, for later turns."""

from typing import Any

from longhaul.cli import connecting, exits
from longhaul.settings import Settings


async def main(settings: Settings, session_id: str, changes: dict[str, Any]) -> int:
    if all(value is None for value in changes.values()):
        raise exits.Failure("Give --model, --effort, --memory-mb or --cpus.", exits.USAGE)
    async with connecting.connect(settings) as client:
        await (await client.attach(session_id)).configure(**changes)
    return 0

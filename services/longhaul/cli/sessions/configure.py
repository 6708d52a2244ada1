"""`longhaul configure`: a session's model and limits, for later turns."""

from typing import Any

from longhaul.cli import exits, installations
from longhaul.settings import Settings


async def main(settings: Settings, session_id: str, changes: dict[str, Any]) -> int:
    if all(value is None for value in changes.values()):
        raise exits.Failure("Give --model, --effort, --memory-mb or --cpus.", exits.USAGE)
    async with installations.attached(settings, session_id) as session:
        await session.configure(**changes)
    return 0

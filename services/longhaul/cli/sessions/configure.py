"""`longhaul configure`: a session's model and limits, for later turns."""

from longhaul.cli import exits, installations
from longhaul.settings import Settings


async def main(
    settings: Settings,
    session_id: str,
    model: str | None,
    effort: str | None,
    memory_mb: int | None,
    cpus: float | None,
) -> int:
    if all(value is None for value in (model, effort, memory_mb, cpus)):
        raise exits.Failure("Give --model, --effort, --memory-mb or --cpus.", exits.USAGE)
    async with installations.attached(settings, session_id) as session:
        await session.configure(
            model=model, reasoning_effort=effort, memory_mb=memory_mb, cpus=cpus
        )
    return 0

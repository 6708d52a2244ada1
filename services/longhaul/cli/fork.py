"""`longhaul fork`: a new session with another's conversation and files."""

from longhaul.cli import connecting
from longhaul.cli.terminal import plain
from longhaul.settings import Settings


async def main(settings: Settings, session_id: str, at: int | None, into: str | None) -> int:
    async with connecting.connect(settings) as client:
        print(plain((await client.fork(session_id, at=at, into=into)).id))
    return 0

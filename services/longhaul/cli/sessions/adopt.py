"""`longhaul adopt`: a session in the current folder, from an agent's own history."""

import asyncio
import contextlib
import sys
from pathlib import Path

from longhaul.cli import connecting, exits
from longhaul.cli.terminal import plain, print_json
from longhaul.client import histories
from longhaul.settings import Settings
from longhaul_contracts.bootstrap import ARTIFACT_TOOL, Agent, Policy

_SHOWN_LINES = 20


async def main(
    settings: Settings, history: Path, into: str | None, agent: str | None, as_json: bool
) -> int:
    async with contextlib.AsyncExitStack() as stack:
        found = stack.enter_context(await asyncio.to_thread(histories.read, history))
        config = Agent(provider=agent or found.provider, cwd=str(Path.cwd()))
        policy = Policy(allow=["read", "search", ARTIFACT_TOOL])
        if not connecting.is_remote(settings):  # This may be the first session on the machine.
            await stack.enter_async_context(connecting.local_stack(settings, create=True))
            connecting.allow_folder(connecting.data_dir(settings), Path.cwd())
        client = await stack.enter_async_context(connecting.connect(settings))
        with exits.if_taken(into):
            session = await client.adopt(found, into=into, agent=config, policy=policy)
    if as_json:
        facts = {"sessionId": session.id, "from": found.provider, "provider": config.provider}
        skipped = {"skipped": [each._asdict() for each in found.skipped]}
        print_json(
            {**facts, "prompts": found.prompts, **skipped, "skippedCount": found.skipped_count}
        )
        return 0
    for each in found.skipped[:_SHOWN_LINES]:
        print(plain(f"{each.file}:{each.line}: {each.reason}"), file=sys.stderr)
    if (more := found.skipped_count - _SHOWN_LINES) > 0:
        print(f"And {more:,} more; --json lists the first thousand.", file=sys.stderr)
    print(plain(session.id))
    return 0

"""The turn that proves a deployment. As a program, it runs on the one at LONGHAUL_NATS_URL."""

import asyncio
import json
import uuid

from longhaul import Client


async def run_a_turn(client, **options):
    """One that needs every service but the gateway: a credential, a reverse call, a payload."""

    @client.tool
    async def look_up() -> str:
        """Answers from the product."""
        return "found"

    session = await client.open(
        uuid.uuid4().hex,
        agent={"provider": "scripted", "env": {"TOKEN": "${TOKEN}"}},
        policy={"allow": ["shell", "look_up"]},
        credentials={"TOKEN": "kept under the keys"},
        **options,
    )
    steps = [{"tool": "look_up"}, {"shell": 'test -n "$TOKEN" && seq 100000'}, {"say": "done"}]
    turn = await session.prompt(json.dumps(steps))
    assert (await turn.result()).text == "done"
    history = [each async for each in session.history()]
    assert any(getattr(each.payload, "output", None) == "found" for each in history)
    [cut] = [each for each in history if each.overflow]
    assert (await session.whole(cut)).output.endswith("\n100000\n")


async def main():
    async with Client() as client:
        await run_a_turn(client)


if __name__ == "__main__":
    asyncio.run(main())

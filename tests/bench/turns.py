"""What longhaul adds to a warm turn of Claude Code, against its SDK called directly."""

import asyncio
import os
import statistics
import tempfile
import time

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient

from longhaul import Client
from longhaul.scripted.model import serve_model
from longhaul_contracts import events
from tests.bench.figures import Figure

TURNS = 20
PAUSE_SECONDS = 0.1


async def direct_ms(sdk, text):
    started = time.perf_counter()
    await sdk.query(text)
    *_, result = [each async for each in sdk.receive_response()]
    assert result.result == text
    return 1000 * (time.perf_counter() - started)


async def through_longhaul_ms(session, text):
    """The whole turn as a product sees it, and the part of that which is its checkpoint."""
    started = time.perf_counter()
    seen = {type(each.payload): each async for each in await session.prompt(text)}
    whole_ms = 1000 * (time.perf_counter() - started)
    assert seen[events.TurnCompleted].payload.text == text
    return whole_ms, seen[events.CheckpointSaved].payload.milliseconds


async def warm_turn(stack, rounds):
    direct, whole, added = [], [], []
    async with serve_model() as model, Client(stack.address.nats_url) as client:
        for _ in range(rounds):
            with tempfile.TemporaryDirectory() as home:
                # The SDK passes the whole environment on, beneath `env`.
                env = dict.fromkeys(os.environ, "") | {
                    "PATH": os.defpath,
                    "HOME": home,
                    **model.env,
                }
                options = ClaudeAgentOptions(
                    env={**env, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
                    cwd=home,
                    system_prompt={"type": "preset", "preset": "claude_code"},
                    include_partial_messages=True,
                )
                session = await client.open(agent={"provider": "claude", "env": model.env})
                theirs, ours = [], []
                async with ClaudeSDKClient(options) as sdk:
                    for number in range(TURNS + 2):
                        theirs.append(await direct_ms(sdk, f"turn {number}"))
                        await asyncio.sleep(PAUSE_SECONDS)
                        ours.append(await through_longhaul_ms(session, f"turn {number}"))
                        await asyncio.sleep(PAUSE_SECONDS)
                await session.stop()
            direct.append(statistics.median(theirs[2:]))
            whole.append(statistics.median(total for total, _ in ours[2:]))
            added.append(statistics.median(total - part for total, part in ours[2:]) - direct[-1])
    return [
        Figure("a warm turn of Claude Code, by its SDK", direct, "ms"),
        Figure("  through longhaul, with its checkpoint", whole, "ms"),
        Figure("  added, its checkpoint aside", added, "ms", at_most=50),
    ]

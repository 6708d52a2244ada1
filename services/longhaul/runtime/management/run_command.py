"""Runs a command to its end, and turns a bad exit into an error that quotes its output."""

import asyncio
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from longhaul.extensions.agents import AgentError
from longhaul.extensions.sandboxes import Process, Sandbox
from longhaul.runtime.secrets.mask import Mask
from longhaul.runtime.system import pipes

# A refusal's detail has room for these and the sentence around them.
_QUOTED_CHARS = 150


async def run(
    sandbox: Sandbox,
    argv: Sequence[str],
    cwd: Path,
    title: str,
    code: str,
    env: Mapping[str, str] | None = None,
) -> str:
    """Gives the end of what it printed."""
    mask = Mask()
    mask.add_variables({**sandbox.env, **(env or {})})
    async with sandbox.start(argv, cwd, env) as process:
        assert process.stdin
        process.stdin.close()
        return await finish(process, title, code, mask)


async def finish(process: Process, title: str, code: str, mask: Mask) -> str:
    assert process.stdout
    assert process.stderr
    printed, complained = await asyncio.gather(
        pipes.last_words(process.stdout, mask), pipes.last_words(process.stderr, mask)
    )
    if status := await process.wait():
        # A complaint starts with its cause, where ordinary output ends with it.
        why = (
            textwrap.shorten(complained, _QUOTED_CHARS, placeholder="…")
            or printed.strip()[-_QUOTED_CHARS:]
        )
        raise AgentError(code, f"{title} exited with {status}: {why}")
    return printed

"""The default sandbox: bubblewrap where it works, else Landlock, and never none."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import Literal

from longhaul.extensions.agents import AgentError
from longhaul.extensions.sandboxes import Enclosure, Sandbox
from longhaul.runtime.sandboxes import bubblewrap, confined, landlock
from longhaul.settings import Pool


def choose(options: Mapping[str, object]) -> Literal["bubblewrap", "landlock"]:
    """Raises `AgentError` if this machine has neither. It blocks."""
    if not (first := bubblewrap.find(confined.options_of(options))[1]):
        return "bubblewrap"
    if not (second := landlock.obstacle()):
        return "landlock"
    raise confined.failed(
        f"This worker cannot confine an agent, so it runs none.\n{first}\n{second}\n"
        "Give it either of them, or set the pool's `sandbox` to `container`. To let agents read "
        "and change all that the worker's user can, set it to `local`: for the pool default, "
        "LONGHAUL_POOLS__DEFAULT__SANDBOX=local."
    )


def lacks_bubblewrap(pool: Pool) -> bool:
    """Whether the pool wants it, and it would work here if it were fetched. It blocks."""
    with contextlib.suppress(AgentError):  # The worker says what is wrong with the options.
        if pool.sandbox in ("auto", "bubblewrap"):
            return bubblewrap.is_worth_fetching(confined.options_of(pool.sandbox_options))
    return False


@contextlib.asynccontextmanager
async def open_sandbox(enclosure: Enclosure) -> AsyncIterator[Sandbox]:
    chosen = await asyncio.to_thread(choose, enclosure.options)
    opening = bubblewrap.open_sandbox if chosen == "bubblewrap" else landlock.open_sandbox
    async with opening(enclosure) as sandbox:
        yield sandbox

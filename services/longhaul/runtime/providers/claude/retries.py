"""Reports to a turn each request to the model that Claude Code is going to make again."""

import time

from longhaul.extensions.agents import Turn
from longhaul.runtime.providers.claude.transport import Frame

_CAUSES = {
    None: "The model could not be reached, or its reply broke off.",
    429: "The model's rate limit was reached.",
    529: "The model is overloaded.",
}
_EARLY_SECONDS = 1


class Retries:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        # By sub-agent: when it tries again.
        self._due: dict[str | None, float] = {}

    async def take(self, retry: Frame) -> None:
        """Claude Code tells of a long wait again every so often, which is no new failure."""
        agent, status, now = retry.get("agent_id"), retry.get("error_status"), time.monotonic()
        if now + _EARLY_SECONDS >= self._due.get(agent, 0):
            delay = retry["retry_delay_ms"] / 1000
            self._due[agent] = now + delay
            cause = _CAUSES.get(status, f"The model answered with HTTP {status}.")
            await self._turn.retrying(cause, status, delay)

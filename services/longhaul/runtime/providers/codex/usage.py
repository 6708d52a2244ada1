"""Counts the tokens that one Codex process spends, and the size of its context."""

from collections import Counter

from longhaul.runtime.providers.codex.rollout import Rollout
from longhaul.runtime.providers.jsonrpc import Json


class Usage:
    """Codex tells of a reply's tokens once its calls have ended. The rollout has them at once."""

    def __init__(self, found: Rollout | None) -> None:
        self.context_tokens: int | None = None
        self._total = found.total if found else Counter[str]()
        self._recorded_earlier = found.recorded if found else Counter[str]()
        self._told = Counter[str]()
        self._taken = Counter[str]()

    def add(self, usage: Json) -> None:
        """Codex counts over the whole conversation, and may repeat a count."""
        total = Counter(input=usage["total"]["inputTokens"], output=usage["total"]["outputTokens"])
        self._told += total - self._total
        self._total, self.context_tokens = total, usage["last"]["totalTokens"]

    def take(self, rollout: Rollout | None) -> tuple[int, int]:
        """Input and output tokens since the last time that they were taken."""
        recorded = rollout.recorded - self._recorded_earlier if rollout else Counter[str]()
        new = (self._told | recorded) - self._taken
        self._taken += new
        return new["input"], new["output"]

"""Counts the tokens that one Codex process spends, and the size of its context."""

from collections import Counter

from longhaul.extensions.agents import Spent
from longhaul.runtime.providers.codex.rollout import Rollout
from longhaul.runtime.providers.jsonrpc import Json


class Usage:
    """Codex tells of a reply's tokens once its calls have ended. The rollout has them at once."""

    def __init__(self, found: Rollout | None) -> None:
        self.model: str | None = None
        self.context_tokens: int | None = None
        self._total = found.total if found else Counter[str]()
        self._recorded_earlier = found.recorded if found else Counter[str]()
        self._told = Counter[str]()
        self._taken = Counter[str]()
        self._run = Counter[str]()

    def add(self, usage: Json) -> None:
        """Codex counts over the whole conversation, and may repeat a count."""
        given = usage["total"]
        total = Counter(
            input=given["inputTokens"],
            cached_input=given.get("cachedInputTokens", 0),
            cache_write_input=given.get("cacheWriteInputTokens", 0),
            output=given["outputTokens"],
        )
        self._told += total - self._total
        self._total, self.context_tokens = total, usage["last"]["totalTokens"]

    def take(self, rollout: Rollout | None) -> Spent:
        """Since the last time that it was taken."""
        recorded = rollout.recorded - self._recorded_earlier if rollout else Counter[str]()
        new = (self._told | recorded) - self._taken
        self._taken += new
        self._run += new
        return Spent(
            self.model,
            new["input"],
            new["cached_input"],
            new["output"],
            cache_write_tokens=new["cache_write_input"],
        )

    def continue_run(self, earlier: "Usage") -> None:
        """For a process that takes over within a turn."""
        self._run += earlier._run

    def end_run(self) -> tuple[int, int]:
        """The input and output tokens that were taken since the last call."""
        run, self._run = self._run, Counter()
        return run["input"], run["output"]

"""A sum of tokens, dollars, steps and time."""

from dataclasses import dataclass
from typing import Self

from longhaul_contracts import limits
from longhaul_contracts.events import Measure, Spending, Usage, UsageReported

_USD_DIGITS = 9


@dataclass(frozen=True)
class Tally:
    input_tokens: int = 0
    output_tokens: int = 0
    # Those of them that `usd` leaves out, since their price is unknown.
    unpriced_tokens: int = 0
    usd: float | None = None
    steps: int = 0
    milliseconds: int = 0

    @classmethod
    def of(cls, spent: Spending | UsageReported) -> Self:
        unpriced = spent.input_tokens + spent.output_tokens if spent.usd is None else 0
        return cls(spent.input_tokens, spent.output_tokens, unpriced, spent.usd)

    def __add__(self, other: "Tally") -> "Tally":
        return self._combined(other, 1)

    def __sub__(self, other: "Tally") -> "Tally":
        return self._combined(other, -1)

    def __bool__(self) -> bool:
        return bool(self.tokens or self.usd or self.steps or self.milliseconds)

    def _combined(self, other: "Tally", sign: int) -> "Tally":
        usd = self.usd
        if other.usd is not None:
            usd = round(min((usd or 0) + sign * other.usd, limits.SAFE_INTEGER), _USD_DIGITS)
        return Tally(
            self.input_tokens + sign * other.input_tokens,
            self.output_tokens + sign * other.output_tokens,
            self.unpriced_tokens + sign * other.unpriced_tokens,
            usd,
            self.steps + sign * other.steps,
            self.milliseconds + sign * other.milliseconds,
        )

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def measured_in(self, measure: Measure) -> float:
        return self.milliseconds / 1000 if measure == "seconds" else getattr(self, measure) or 0

    def usage(self) -> Usage:
        return Usage(
            input_tokens=min(self.input_tokens, limits.SAFE_INTEGER),
            output_tokens=min(self.output_tokens, limits.SAFE_INTEGER),
            steps=self.steps,
            seconds=self.milliseconds / 1000,
            usd=None if self.unpriced_tokens else self.usd,
        )

    def completed_by(self, usage: Usage) -> "Tally":
        """A turn's whole. Only that of an adopted or unmetered turn is more than was reported."""
        unreported = max(0, usage.input_tokens + usage.output_tokens - self.tokens)
        return Tally(
            max(self.input_tokens, usage.input_tokens),
            max(self.output_tokens, usage.output_tokens),
            self.unpriced_tokens + (unreported if usage.usd is None else 0),
            self.usd if usage.usd is None else usage.usd,
            usage.steps,
            round(usage.seconds * 1000),
        )


NOTHING = Tally()

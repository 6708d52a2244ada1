"""What goes wrong at the scripted model: requests that it refuses, and faults that it plays."""

import random
from collections import Counter, OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field

from longhaul.scripted.dialogue import Move
from longhaul.scripted.script import Cut, Refuse

KEPT_REFUSALS = 1000
_KEPT_SCRIPTS = 10_000
_LATEST_CUT_EVENT = 8


@dataclass
class Faults:
    """Answers a share of all requests with a 429, a 529 or a cut stream, chosen at random."""

    share: float
    seed: int = 0
    retry_after: float | None = 1
    # How many requests got 429, 529 and "cut", and how many were "served".
    counts: Counter[int | str] = field(default_factory=Counter, init=False)
    _random: random.Random = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not 0 <= self.share <= 1:
            raise ValueError(f"The share of faults is {self.share}. Give one from 0 to 1.")
        self._random = random.Random(self.seed)

    def _draw(self) -> Refuse | int | None:
        """A refusal, the number of events after which to cut the stream, or no fault."""
        if self._random.random() >= self.share:
            self.counts["served"] += 1
            return None
        status = self._random.choice((429, 529, None))
        self.counts[status or "cut"] += 1
        if status:
            return Refuse.model_validate({"refuse": status, "retryAfter": self.retry_after})
        return self._random.randint(1, _LATEST_CUT_EVENT)


@dataclass
class FaultState:
    """All that one server remembers. A request that it has failed comes again unchanged."""

    faults: Faults | None = None
    context_tokens: int | None = None
    refusals: list[str] = field(default_factory=list)
    # The position of the last fault played, for each script of each turn.
    _played: OrderedDict[Hashable, int] = field(default_factory=OrderedDict)

    def refused(self, why: str) -> None:
        self.refusals.append(why)
        del self.refusals[:-KEPT_REFUSALS]

    def draw(self) -> Refuse | int | None:
        return self.faults._draw() if self.faults else None

    def is_over(self, turn: Hashable, move: Move) -> bool:
        """Whether the move is a fault that has been played."""
        if not (move.place and isinstance(move.step, Refuse | Cut)):
            return False
        return move.place.position <= self._played.get((turn, move.place.key), -1)

    def play(self, turn: Hashable, move: Move) -> None:
        if move.place:
            self._played[turn, move.place.key] = move.place.position
            if len(self._played) > _KEPT_SCRIPTS:
                self._played.popitem(last=False)

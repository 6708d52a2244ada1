"""What an agent is doing in a turn, as the turn's log notes it and the watchdog judges it."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Outage:
    """Requests to the model that have failed in a row. Times are monotonic."""

    since: float
    next_try_at: float
    attempts: int
    message: str


class Activity:
    def __init__(self) -> None:
        self.heard_at = time.monotonic()
        # Set from a failed request to the model until the next reply.
        self.outage: Outage | None = None
        self._calls: set[str] = set()
        self._under_way = 0
        self._is_draining = False

    @property
    def is_busy(self) -> bool:
        """Whether a call is running, may be about to, or is being checkpointed."""
        return bool(self._calls or self._under_way)

    def heard(self) -> None:
        self.heard_at = time.monotonic()

    def excuse_silence(self, seconds: float) -> None:
        self.heard_at = min(self.heard_at + seconds, time.monotonic())

    def model_replied(self) -> None:
        self.heard_at, self.outage = time.monotonic(), None

    def model_failed(self, message: str, delay_seconds: float) -> int:
        """Gives how many requests have now failed in a row."""
        now, before = time.monotonic(), self.outage
        since, attempts = (before.since, before.attempts + 1) if before else (now, 1)
        self.heard_at, self.outage = now, Outage(since, now + delay_seconds, attempts, message)
        return attempts

    def call_started(self, call_id: str) -> None:
        self._calls.add(call_id)

    def call_ended(self, call_id: str) -> None:
        self._calls.discard(call_id)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        self._under_way += 1
        try:
            yield
        finally:
            self._under_way -= 1
            self.heard()

    def drain(self) -> None:
        """No call starts any more, and no answer is handed over: they are the next worker's."""
        self._is_draining = True

    async def unless_draining(self) -> None:
        if self._is_draining:
            await asyncio.Future()

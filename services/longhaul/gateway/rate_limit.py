"""Limits the rate of each caller's requests."""

import time

from longhaul_contracts.errors import Code, Refusal

_BURST_SECONDS = 10
_CALLERS = 10_000


class RateLimiter:
    def __init__(self, per_second: float) -> None:
        self._per_second = per_second
        # When each caller's debt will be paid off. The least recent caller comes first.
        self._clear_at: dict[str, float] = {}

    def check(self, caller: str) -> None:
        debt = self._clear_at.get(caller, 0) - time.monotonic()
        if debt + 1 / self._per_second > _BURST_SECONDS:
            why = (
                f"There were more than {self._per_second:g} requests a second. Wait, and try again."
            )
            raise Refusal(Code.RATE_LIMITED, why)

    def charge(self, caller: str) -> None:
        self.check(caller)
        clear_at = max(self._clear_at.pop(caller, 0), time.monotonic())
        self._clear_at[caller] = clear_at + 1 / self._per_second
        if len(self._clear_at) > _CALLERS:
            del self._clear_at[next(iter(self._clear_at))]

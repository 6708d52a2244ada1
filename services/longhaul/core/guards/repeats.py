"""The repeat breaker: refuses an approach that was tried in vain too often in a sliding window."""

import itertools

from longhaul.core.fast_replace import replace
from longhaul.core.guards import thresholds
from longhaul.core.session.state import Memory, State
from longhaul_contracts import limits

_Attempts = tuple[tuple[str, int], ...]


def objection(state: State, approach: str, now_ms: int) -> str | None:
    moments = [at_ms for tried, at_ms in state.memory.attempts if tried == approach]
    for window in thresholds.windows(state):
        if sum(now_ms - each < window.seconds * 1000 for each in moments) >= window.times:
            return (
                f"This very call was made {window.times} times within {window.seconds:g} s, "
                "and brought nothing new. Do something else, or wait."
            )
    return None


def after_attempt(state: State, approach: str, at_ms: int) -> Memory:
    longest_ms = 1000 * max((each.seconds for each in thresholds.windows(state)), default=0)
    attempts = (*state.memory.attempts, (approach, at_ms))[-limits.REMEMBERED_STEPS :]
    # A log's times never go back, so those that have left the window come first.
    recent = tuple(itertools.dropwhile(lambda each: at_ms - each[1] >= longest_ms, attempts))
    return replace(state.memory, attempts=recent)


def after_progress(attempts: _Attempts, approach: str) -> _Attempts:
    """The approach's count starts again, from its latest attempt."""
    latest = max((at for at, (tried, _) in enumerate(attempts) if tried == approach), default=None)
    return tuple(each for at, each in enumerate(attempts) if each[0] != approach or at == latest)

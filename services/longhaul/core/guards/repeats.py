"""The repeat breaker: refuses an approach that was tried in vain too often in a sliding window."""

from longhaul.core.fast_replace import replace
from longhaul.core.guards import thresholds
from longhaul.core.session.state import GuardHistory, State
from longhaul_contracts import limits


def objection(state: State, approach: str, now_ms: int) -> str | None:
    _, *found = state.history.attempts.split(f"{approach}@")
    moments = [int(each.partition(" ")[0]) for each in found]
    for window in thresholds.windows(state) if moments else ():
        if sum(now_ms - each < window.seconds * 1000 for each in moments) >= window.times:
            return (
                f"This very call was made {window.times} times within {window.seconds:g} s, "
                "and brought nothing new. Do something else, or wait."
            )
    return None


def after_attempt(history: GuardHistory, approach: str, at_ms: int) -> GuardHistory:
    attempts = history.attempts
    if attempts.count(" ") >= limits.REMEMBERED_STEPS:
        attempts = attempts.partition(" ")[2]
    return replace(history, attempts=f"{attempts}{approach}@{at_ms} ")


def after_progress(attempts: str, approach: str) -> str:
    """The approach's count starts again, from its latest attempt."""
    earlier, latest, rest = attempts.rpartition(f"{approach}@")
    others = (f"{each} " for each in earlier.split() if not each.startswith(latest))
    return "".join(others) + latest + rest

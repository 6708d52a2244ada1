"""Which thresholds hold in a session: its own, unless the operator's are stricter."""

from dataclasses import dataclass
from typing import TypeVar

from longhaul.core.session.state import State, StreakName


@dataclass(frozen=True)
class StreakLimit:
    warn: int
    block: int


@dataclass(frozen=True)
class Window:
    times: int
    seconds: float


T = TypeVar("T", StreakLimit, Window)

_STREAKS = {"stuck": StreakLimit(5, 8), "stagnation": StreakLimit(3, 5)}
_WINDOW = Window(times=20, seconds=120)


def streak(state: State, name: StreakName) -> StreakLimit | None:
    limits = _limits(state, name, _STREAKS[name])
    if len(limits) < 2:
        return limits[0] if limits else None
    return StreakLimit(min(each.warn for each in limits), min(each.block for each in limits))


def windows(state: State) -> list[Window]:
    return _limits(state, "repeat", _WINDOW)


def _limits(state: State, name: str, default: T) -> list[T]:
    """The session's and the operator's, where they set the guard and do not turn it off."""
    sources = (state.binding and state.binding.guards, state.rules and state.rules.guards)
    given = any(sources) and [it for each in sources if each and (it := getattr(each, name))]
    if not given:
        return [default]
    names = vars(default)
    return [
        type(default)(*(getattr(each, name) or usual for name, usual in names.items()))
        for each in given
        if each.enabled is not False
    ]

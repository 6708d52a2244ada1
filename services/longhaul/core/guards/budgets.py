"""Budgets: a warning at 80% of a limit, and a stop at the limit.

A turn's and a session's spending is in the state. A group's and a tenant's is in other logs too,
so it is passed in, and what comes of it is logged.
"""

import math
from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple, TypeVar, get_args

from longhaul.core.session.state import State, TurnState
from longhaul.core.session.tally import Tally
from longhaul_contracts import events, limits
from longhaul_contracts.events import Measure, Scope
from longhaul_contracts.model import Model

SHARED: tuple[Scope, ...] = ("group", "day", "month")

_BY_LASTING: tuple[Scope, ...] = ("session", "group", "month", "day", "turn")
_MEASURES: tuple[Measure, ...] = get_args(Measure)
_WARN_AT = 0.8
_SHARED_TICK_MS = 2000
_SOONEST_TICK_MS = 50
# So that it is the budget, with its warning and its own message, that ends the turn.
_TIMEOUT_MARGIN_SECONDS = 60
_OWNERS = {
    "turn": "The turn's budget",
    "session": "The session's budget",
    "group": "The group's budget",
    "day": "The tenant's budget for the day",
    "month": "The tenant's budget for the month",
}

_Budget = TypeVar("_Budget", bound=Model)


class Limit(NamedTuple):
    scope: Scope
    measure: Measure
    most: float


def overridden(base: _Budget | None, over: _Budget) -> _Budget:
    """Each scope that `over` gives replaces that of `base`, whole."""
    given = {scope: allowance for scope, allowance in over if allowance}
    return (base or type(over)()).model_copy(update=given)


def limits_of(state: State) -> list[Limit]:
    """The longest-lasting first. Where the operator has one too, the lower holds."""
    operators = state.rules and state.rules.budget
    if not (state.budget or operators):
        return []
    found = []
    for scope in _BY_LASTING:
        allowances = [
            it for each in (state.budget, operators) if (it := getattr(each, scope, None))
        ]
        for measure in _MEASURES if allowances else ():
            if given := [most for each in allowances if (most := getattr(each, measure, None))]:
                found.append(Limit(scope, measure, min(given)))
    return found


def is_shared(state: State) -> bool:
    return any(each.scope in SHARED for each in limits_of(state))


def timeout_seconds(held: list[Limit]) -> float:
    """How long a turn may run by default: never less than a budget gives it."""
    given = [each.most + _TIMEOUT_MARGIN_SECONDS for each in held if each.measure == "seconds"]
    return max([limits.DEFAULT_TURN_SECONDS, *given])


def day_of(at_ms: int) -> date:
    return datetime.fromtimestamp(at_ms // 1000, UTC).date()


def check(
    state: State,
    turn: TurnState,
    now_ms: int,
    shared: Mapping[Scope, Tally] | None = None,
    *,
    stepping: bool = False,
) -> list[events.DurableEvent]:
    """`stepping` says that a call is about to start. `shared` is as of `state.clocked_ms`."""
    if turn.interrupting or not (held := limits_of(state)):
        return []
    unclocked = state.turn_spent(now_ms) - turn.spent
    tallies = {"turn": turn.spent, "session": state.charged, **(shared or {})}
    warnings: list[events.DurableEvent] = []
    for limit in (each for each in held if each.scope in tallies):
        spent = (tallies[limit.scope] + unclocked).measured_in(limit.measure)
        owner, until = _OWNERS[limit.scope], _end_of(limit.scope, now_ms)
        amounts = _amounts(spent, limit)
        facts = {
            "turnId": turn.id,
            "guard": "budget",
            "scope": limit.scope,
            "measure": limit.measure,
            "until": until,
        }
        # The last step that a budget allows may still run, and be answered.
        if spent > limit.most or (spent == limit.most and (stepping or limit.measure != "steps")):
            detail = f"{owner} is spent: {amounts}."
            return [events.GuardBlocked.model_validate({**facts, "detail": detail})]
        if limit.measure == "usd" and turn.spent.unpriced_tokens:
            model = state.spending_model or state.model or "the agent's model"
            detail = f"{owner} is in dollars, and the price of {model} is unknown."
            return [events.GuardBlocked.model_validate({**facts, "detail": detail, "until": None})]
        fresh = warning_key(limit.scope, limit.measure, until) not in state.budget_warnings
        if fresh and spent >= round(_WARN_AT * limit.most, 9):
            detail = f"{owner} is nearly spent: {amounts}."
            warnings.append(events.GuardWarned.model_validate({**facts, "detail": detail}))
    return warnings


def warning_key(scope: Scope | None, measure: Measure | None, until: str | None) -> str:
    return f"{scope} {measure} {until or ''}"


def tick_at_ms(state: State, held: list[Limit], now_ms: int) -> int | None:
    """How long the turn will have run when its budgets next need a look."""
    running_ms, due = state.running_ms(now_ms), []
    for limit in held:
        if limit.scope in SHARED:
            due.append((running_ms // _SHARED_TICK_MS + 1) * _SHARED_TICK_MS)
        elif limit.measure == "seconds":
            warned = warning_key(limit.scope, "seconds", None) in state.budget_warnings
            earlier_ms = state.spent.milliseconds if limit.scope == "session" else 0
            at_ms = 1000 * limit.most * (1 if warned else _WARN_AT) - earlier_ms
            due.append(math.ceil(min(max(at_ms, running_ms + _SOONEST_TICK_MS), 2**52)))
    return min(due, default=None)


def _end_of(scope: Scope, now_ms: int) -> str | None:
    today = day_of(now_ms)
    ends = {
        "day": today + timedelta(days=1),
        "month": (today.replace(day=1) + timedelta(days=31)).replace(day=1),
    }
    return f"{ends[scope]}T00:00:00Z" if scope in ends else None


def _amounts(spent: float, limit: Limit) -> str:
    digits = 1 if limit.measure == "seconds" else 6
    used, most = (f"{each:,.{digits}f}".rstrip("0").rstrip(".") for each in (spent, limit.most))
    return f"${used} of ${most}" if limit.measure == "usd" else f"{used} of {most} {limit.measure}"

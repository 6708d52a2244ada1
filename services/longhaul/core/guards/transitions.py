"""How the guards' own events, and a reset, change a session's state."""

from longhaul.core.fast_replace import replace
from longhaul.core.guards import budgets
from longhaul.core.session.state import GuardHistory, State, TurnState
from longhaul_contracts import commands, events

SUMMARISE = (
    "No more tools will run. Write one last message: what you did, where you are stuck, and what "
    "you would try next."
)
_CHANGE_COURSE = (
    "Take a different approach, or stop and say what is in your way. If you are waiting for "
    "something, sleep before you look again."
)
_FINISH = "Finish up, or stop and say where things stand."
_NOTICES = 8
_BUDGET_WARNINGS = 32


def warned(state: State, turn: TurnState, event: events.GuardWarned) -> State:
    if event.guard == "repeat":  # The agent reads it as the call's result.
        return state
    if event.guard != "budget":
        turn = _with_notice(state, turn, f"{event.detail} {_CHANGE_COURSE}")
        return replace(state, turn=turn, history=replace(state.history, warned=True))
    key = budgets.warning_key(event.scope, event.measure, event.until)
    return replace(
        state,
        turn=_with_notice(state, turn, f"{event.detail} {_FINISH}"),
        budget_warnings=(*state.budget_warnings, key)[-_BUDGET_WARNINGS:],
    )


def blocked(state: State, turn: TurnState, event: events.GuardBlocked) -> State:
    """A loop leaves the agent one last message. A spent budget has nothing left to pay for one.

    Only a budget can outlast the turn, whatever scope an older log gives to a loop.
    """
    if event.guard == "budget":
        turn = replace(turn, interrupting=True)
    else:
        turn = _with_notice(state, turn, f"{event.detail} {SUMMARISE}")
    if not turn.blocked:
        turn = replace(turn, blocked=event.detail, blocked_by=event.guard)
    lasts = event.guard == "budget" and event.scope != "turn"
    return replace(state, turn=turn, block=state.block or (event if lasts else None))


def reset(state: State, command: commands.ResetGuards) -> State:
    turn, budget = state.turn, state.budget
    if turn and not turn.interrupting:
        turn = replace(turn, blocked=None, blocked_by=None, calls_since_block=0, notices=())
    if command.budget:
        budget = budgets.overridden(budget, command.budget)
    return replace(
        state, turn=turn, budget=budget, budget_warnings=(), history=GuardHistory(), block=None
    )


def _with_notice(state: State, turn: TurnState, text: str) -> TurnState:
    return replace(turn, notices=(*turn.notices, (state.head, text))[-_NOTICES:])

"""What becomes of a tool call or a question that an agent brings up.

A call that needs a person is proposed twice: the first time asks, and the second, after the
answer, starts it. So `agent.tool.started` is only ever caused by a live worker about to run the
call, and an approval outlasts the worker that asked for it.
"""

import hashlib
import json
from typing import Literal

from longhaul.core import policy
from longhaul.core.state import Request, State, Turn
from longhaul_contracts import events, limits, work
from longhaul_contracts.events import Payload

_CHOICES = [
    events.Option(label="allow", description="Run it this once"),
    events.Option(label="allow-always", description="Run it whenever it comes up in this session"),
    events.Option(label="deny", description="Do not run it"),
]
_CUT_OFF = {
    "interrupted": "The turn was interrupted.",
    "unknown": "The agent stopped while this call was running. It may or may not have had effect.",
}


def tool_hash(tool: events.ToolUse) -> str:
    return hashlib.sha256(json.dumps([tool.name, tool.input], sort_keys=True).encode()).hexdigest()


def proposed(state: State, turn: Turn, call: work.CallProposed) -> list[Payload]:
    assert state.binding
    if call.tool_call_id in turn.running_calls:
        return []
    if call.running:
        return [] if _crowded(turn) else [_started(call)]
    fingerprint = tool_hash(call.tool)
    request = _request_for(turn, call.tool_call_id, fingerprint)
    if request and request.outcome is None:
        return []
    if request and request.outcome != "allowed":
        return _denied(call, "Permission was denied.", request)
    if call.objection:
        return _denied(call, call.objection)
    if turn.interrupting:
        return _denied(call, "The turn was interrupted.", request)
    if request:
        return [_started(call, request)]
    if _crowded(turn):
        return _denied(call, f"More than {limits.OPEN_CALLS} calls are open at once.")
    verdict = policy.judge(state.binding.policy, call.tool)
    if verdict.action == "deny":
        return _denied(call, verdict.reason)
    if verdict.action == "allow" or fingerprint in state.standing_approvals:
        return [_started(call)]
    question = events.Question(
        id="decision", text=f"Allow {call.tool.name}?", options=_CHOICES, multi_select=False
    )
    return [
        events.InputRequested(
            turn_id=turn.id,
            request_id=f"r{state.requests + 1}",
            kind="permission",
            questions=[question],
            tool_call_id=call.tool_call_id,
            tool=call.tool,
            tool_hash=fingerprint,
            reason=verdict.reason,
        )
    ]


def asked(state: State, turn: Turn, question: work.QuestionAsked) -> list[Payload]:
    assert state.binding
    if any(each.call_id == question.tool_call_id for each in turn.requests):
        return []
    request = events.InputRequested(
        turn_id=turn.id,
        request_id=f"r{state.requests + 1}",
        kind="question",
        questions=question.questions,
        tool_call_id=question.tool_call_id,
    )
    if state.binding.policy.unattended or _crowded(turn):
        dropped = events.InputResolved(
            turn_id=turn.id, request_id=request.request_id, outcome="dropped"
        )
        return [request, dropped]
    return [request]


def cut_off(turn: Turn, status: Literal["interrupted", "unknown"]) -> list[Payload]:
    """Ends the calls that are running, for an agent that no longer can."""
    return [
        events.ToolCompleted(
            turn_id=turn.id, tool_call_id=call_id, status=status, output=_CUT_OFF[status]
        )
        for call_id in turn.running_calls
    ]


def _request_for(turn: Turn, call_id: str, fingerprint: str) -> Request | None:
    """The call's own request; or else a decided one for the same input, which is used up by it.

    An agent that was restored from before it asked calls again under a new id.
    """
    same = [each for each in turn.requests if each.tool_hash == fingerprint]
    own = (each for each in same if each.call_id == call_id)
    spare = (each for each in same if each.outcome and not each.lent)
    return next(own, None) or next(spare, None)


def _crowded(turn: Turn) -> bool:
    return len(turn.running_calls) + len(turn.open_requests) >= limits.OPEN_CALLS


def _started(call: work.CallProposed, request: Request | None = None) -> Payload:
    return events.ToolStarted(
        turn_id=call.turn_id,
        tool_call_id=call.tool_call_id,
        name=call.tool.name,
        kind=call.tool.kind,
        input=call.tool.input,
        request_id=request.id if request else None,
        unheld=call.running or None,
    )


def _denied(call: work.CallProposed, reason: str, request: Request | None = None) -> list[Payload]:
    completed = events.ToolCompleted(
        turn_id=call.turn_id, tool_call_id=call.tool_call_id, status="denied", output=reason
    )
    return [_started(call, request), completed]

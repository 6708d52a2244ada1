"""Lets a test of the core read as: given these inputs, when this one, then these events."""

from longhaul.core.session.decide import Attach, decide
from longhaul.core.session.state import State
from longhaul_contracts import commands, events, work
from longhaul_contracts.bootstrap import BootstrapBody

SPENT = events.Spending(input_tokens=3, output_tokens=4)


class Story:
    def __init__(self):
        self.state = State()
        self.log = []
        self.now_ms = 0

    def when(self, input):
        """The events that the input causes, less receipts, spending and changes of state."""
        decided = []
        for event, after in decide(self.state, input, self.now_ms):
            decided.append(event)
            self.state = after
        self.log += decided
        noise = events.CommandReceived | events.StateChanged | events.UsageReported
        return [brief(event) for event in decided if not isinstance(event, noise)]

    def last(self, kind):
        return next(event for event in reversed(self.log) if isinstance(event, kind))


def given(*inputs):
    story = Story()
    for each in inputs:
        story.when(each)
    return story


def brief(event):
    names = (
        "error_code",
        "tool_call_id",
        "request_id",
        "command_id",
        "status",
        "outcome",
        "reason",
    )
    if isinstance(event, events.InputRequested):
        names = ("request_id",)
    elif isinstance(event, events.ToolStarted):
        names = ("tool_call_id",)
    elif isinstance(event, events.CommandRejected):
        names = ("error_code",)
    elif isinstance(event, events.GuardWarned | events.GuardBlocked):
        names = ("guard", "scope", "measure")
    elif isinstance(event, events.ToolCompleted):
        names = ("tool_call_id", "status")
    facts = [str(getattr(event, name)) for name in names if getattr(event, name, None)]
    return " ".join([event.type.split(".", 1)[1], *facts])


def bound(cwd=None, budget=None, guards=None, **policy):
    body = BootstrapBody.model_validate(
        {
            "sessionId": "s",
            "agent": {"provider": "scripted", "cwd": cwd},
            "policy": policy,
            "budget": budget,
            "guards": guards,
            "initialCommand": {"commandId": "open"},
        }
    )
    return events.SessionBound(body=body, body_hash="0" * 64)


def attach(worker, host="h"):
    return Attach(worker, host)


def steered(command_id):
    return events.TurnSteered(turn_id="t1", command_id=command_id)


def sent(body, command_id="c"):
    return events.CommandReceived(command_id=command_id, body=body)


def prompt(command_id, mode="queue"):
    return sent(commands.SendPrompt(mode=mode, prompt="go", attachments=[]), command_id)


def answer(request_id, decision):
    return sent(commands.RespondUserInput(request_id=request_id, answers={"decision": [decision]}))


def cancel(command_id):
    return sent(commands.CancelPrompt(command_id=command_id))


def call(call_id, command="ls", turn="t1"):
    tool = events.ToolUse(name="Bash", kind="shell", input={"command": command})
    return work.CallProposed(turn_id=turn, tool_call_id=call_id, tool=tool)


def call_ended(call_id, turn="t1"):
    return events.ToolCompleted(turn_id=turn, tool_call_id=call_id, status="ok", output="")


def question(call_id, turn="t1"):
    asked = events.Question(id="q1", text="Which?", options=[], multi_select=False)
    return work.QuestionAsked(turn_id=turn, tool_call_id=call_id, questions=[asked])


def ended(turn="t1", status="completed"):
    return work.TurnEnded(turn_id=turn, status=status, text="")


def running(**policy):
    return bound(**policy), prompt("p1"), attach("w1")


INTERRUPT = sent(commands.Interrupt())
STOP = sent(commands.Stop())

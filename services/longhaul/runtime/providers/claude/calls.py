"""Puts one of Claude Code's tool calls to the turn: a question to `ask`, any other to `hold`."""

from typing import Any

from longhaul.extensions.agents import Denied, Turn
from longhaul.runtime.providers.kinds import tool_use
from longhaul.runtime.providers.questions import numbered

QUESTION_TOOL = "AskUserQuestion"

Input = dict[str, Any]


async def decide(turn: Turn, call_id: str, name: str, given: Input) -> Input | Denied:
    """The input with which the call may run."""
    if name == QUESTION_TOOL:
        return await _ask(turn, call_id, given["questions"])
    return await turn.hold(call_id, tool_use(name, given)) or given


async def _ask(turn: Turn, call_id: str, asked: list[Input]) -> Input | Denied:
    questions = numbered(asked)
    reply = await turn.ask(call_id, questions)
    if isinstance(reply, Denied):
        return reply
    answers = {each.text: ", ".join(reply.answers.get(each.id, [])) for each in questions}
    annotations = {questions[-1].text: {"notes": reply.note}} if reply.note else {}
    return {"questions": asked, "answers": answers, "annotations": annotations}

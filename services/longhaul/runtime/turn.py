"""The worker's side of a turn: logs what the agent does, and holds each call until it may run."""

from pydantic_core import to_json

from longhaul.runtime import scrub
from longhaul.runtime.agent import Answered, Denied, Prompt, Stream
from longhaul.runtime.live import Live
from longhaul.runtime.reporter import Reporter
from longhaul.tracing import TurnSpans
from longhaul_contracts import commands, events, work
from longhaul_contracts.events import Question, ToolStatus, ToolUse

_OVER = Denied("The turn is over.")


class LoggedTurn:
    def __init__(
        self, turn_id: str, prompt: Prompt, reporter: Reporter, live: Live, spans: TurnSpans
    ) -> None:
        self.id = turn_id
        self.prompt = prompt
        self._reporter = reporter
        self._live = live
        self._spans = spans
        self._proposed: set[str] = set()
        self._running: set[str] = set()

    def delta(self, stream: Stream, item_id: str, text: str) -> None:
        self._live.add((stream, scrub.name(item_id)), text)

    async def said(self, message_id: str, text: str) -> None:
        await self._text("message", events.MessageCompleted, message_id, text)

    async def reasoned(self, message_id: str, text: str) -> None:
        await self._text("reasoning", events.ReasoningCompleted, message_id, text)

    async def _text(
        self,
        stream: Stream,
        kind: type[events.MessageCompleted | events.ReasoningCompleted],
        message_id: str,
        text: str,
    ) -> None:
        message_id = scrub.name(message_id)
        await self._live.finish((stream, message_id))
        await self._reporter.send(
            kind(turn_id=self.id, message_id=message_id, text=scrub.text(text))
        )

    async def hold(self, call_id: str, tool: ToolUse) -> Denied | None:
        call_id = scrub.name(call_id)
        if call_id in self._proposed:
            return Denied("A call with this id was made already, and is never repeated.")
        self._proposed.add(call_id)
        tool = ToolUse(name=scrub.name(tool.name), kind=tool.kind, input=scrub.data(tool.input))
        proposal = work.CallProposed(turn_id=self.id, tool_call_id=call_id, tool=tool)
        answer = None
        turn = self._ours(await self._reporter.commit(proposal))
        if turn and _request(turn, call_id):
            answer = await self._answer(call_id)
            turn = self._ours(await self._reporter.commit(proposal))
        if not turn:
            return _OVER
        self._spans.call_started(call_id, tool.name, lambda: to_json(tool.input).decode())
        if call_id in turn.running_calls:
            self._running.add(call_id)
            return None
        reason = turn.denied_calls.get(call_id, "The call was denied.")
        self._spans.call_ended(call_id, "denied", reason)
        return Denied(f"{reason} {answer.note}" if answer and answer.note else reason)

    async def call_ended(self, call_id: str, status: ToolStatus, output: str) -> None:
        call_id = scrub.name(call_id)
        if call_id not in self._running:
            return
        self._running.remove(call_id)
        output = scrub.text(output)
        self._spans.call_ended(call_id, status, output)
        await self._live.finish(("tool", call_id))
        await self._reporter.send(
            events.ToolCompleted(
                turn_id=self.id, tool_call_id=call_id, status=status, output=output
            )
        )

    async def ask(self, call_id: str, questions: list[Question]) -> Answered | Denied:
        call_id = scrub.name(call_id)
        asked = work.QuestionAsked(turn_id=self.id, tool_call_id=call_id, questions=questions)
        await self._reporter.commit(asked)
        if answer := await self._answer(call_id):
            return Answered(answer.answers, answer.note)
        return Denied("Nobody answered the question.")

    async def _answer(self, call_id: str) -> commands.RespondUserInput | None:
        """Waits for the call's request to be resolved, which it may be without an answer."""

        def resolved(orders: work.Orders) -> bool:
            request = _request(self._ours(orders), call_id)
            return not request or request.outcome is not None

        await self._reporter.until(resolved)
        request = _request(self._ours(self._reporter.orders), call_id)
        if not (request and request.answer_seq):
            return None
        received, _ = await self._reporter.event(request.answer_seq)
        assert isinstance(received, events.CommandReceived)
        assert isinstance(received.body, commands.RespondUserInput)
        return received.body

    def _ours(self, orders: work.Orders) -> work.TurnOrders | None:
        return orders.turn if orders.turn and orders.turn.turn_id == self.id else None


def _request(turn: work.TurnOrders | None, call_id: str) -> work.RequestOrder | None:
    requests = turn.requests if turn else []
    return next((each for each in requests if each.tool_call_id == call_id), None)

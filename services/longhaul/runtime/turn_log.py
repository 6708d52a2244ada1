"""The worker's side of a turn: logs what the agent does, and holds each call until it may run."""

import asyncio
import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pydantic_core import to_json

from longhaul.core.session import calls
from longhaul.extensions.agents import (
    Answered,
    Denied,
    Prompt,
    RepositoryRule,
    Resumption,
    Spent,
    Stream,
)
from longhaul.observability.tracing import TurnSpans
from longhaul.runtime.agent import AgentProcess
from longhaul.runtime.context import long_results
from longhaul.runtime.context.resume_note import Account, Asked
from longhaul.runtime.journal_client import Reporter
from longhaul.runtime.reports import real_paths, repository_rules, sanitize
from longhaul.runtime.reports.deltas import Live
from longhaul.runtime.reports.usage_meter import Meter
from longhaul.runtime.system import timeouts
from longhaul.runtime.workspace import Reports, folders, memory
from longhaul_contracts import commands, events, limits, work
from longhaul_contracts.events import Question, ToolStatus, ToolUse

_OVER = Denied("The turn is over.")
_CHANGE_NOTHING = ("read", "search", "fetch")
_HEAR_OUT_SECONDS = 5


@dataclass(frozen=True)
class Outage:
    """Requests to the model that have failed in a row. Times are monotonic."""

    since: float
    next_try_at: float
    attempts: int
    message: str


class TurnLog:
    def __init__(
        self,
        turn_id: str,
        prompt: Prompt,
        reporter: Reporter,
        process: AgentProcess,
        live: Live,
        spans: TurnSpans,
        meter: Meter,
    ) -> None:
        self.id = turn_id
        self.prompt = prompt
        self.unprompted = not prompt.command_id
        # The parts of its `note`, but for what waited on a person.
        self.preface: list[str | None] = []
        self.resumption: Resumption | None = None
        self.last_text = ""
        self.heard_at = time.monotonic()
        # Set from a failed request to the model until the next reply.
        self.outage: Outage | None = None
        # Once set, no call starts and no answer is handed over: they are left for the next worker.
        self.frozen = False
        # What the product's tools have given the model since its last reply.
        self.results = long_results.Batch()
        self._reporter = reporter
        self._process = process
        self._live = live
        self._spans = spans
        self._meter = meter
        self._proposed: set[str] = set()
        self._running: dict[str, ToolUse] = {}
        # Those of them that only wait for a sub-agent.
        self._delegated: set[str] = set()
        self._wholes: dict[str, str] = {}
        self._last_edit: ToolUse | None = None
        # Running calls of the product's tools that have yet to reach it.
        self._held: dict[str, ToolUse] = {}
        self._under_way = 0
        self._account: Account | None = None
        self._answered_earlier: list[Asked] = []
        self._checkpointing = asyncio.Lock()

    @property
    def busy(self) -> bool:
        """Whether a call is running, may be about to, or is being checkpointed."""
        return bool(self._running.keys() - self._delegated or self._under_way)

    @property
    def budgeted(self) -> bool:
        turn = self._ours(self._reporter.orders)
        return bool(turn and turn.budgeted)

    async def spent(self, more: Spent) -> None:
        if more.input_tokens or more.output_tokens:  # The model has replied.
            self.outage, self.results = None, long_results.Batch()
        await self._meter.add(more)

    async def notices(self, *, settled: bool = False) -> str | None:
        reporter = self._reporter
        if settled:
            self.results = long_results.Batch()
        if settled and (turn := self._ours(reporter.orders)) and turn.wary:
            with contextlib.suppress(TimeoutError):
                async with timeouts.timeout(_HEAR_OUT_SECONDS):
                    await reporter.until(lambda _: not (self.busy or reporter.behind))
        self._process.notices.hear(self._ours(reporter.orders))
        return self._process.notices.take()

    async def pass_notices_on(self) -> None:
        """To the next turn, if the model has not had them."""
        reporter = self._reporter
        if (turn := self._ours(reporter.orders)) and (turn.wary or turn.budgeted):
            await reporter.until(lambda _: not reporter.behind)
        self._process.notices.end_turn(self._ours(reporter.orders))

    def add_notice(self, text: str) -> None:
        self._process.notices.add(text)

    def keep_whole(self, call_id: str, output: str) -> None:
        if (call_id := sanitize.name(call_id)) in self._running:
            self._wholes[call_id] = output

    def resume(self, account: Account, resumption: Resumption) -> None:
        self.resumption, self.last_text = resumption, account.last_text
        self._proposed.update(account.steps)
        self._account, self._answered_earlier = account, list(account.pending.values())

    @property
    def note(self) -> str | None:
        return self.note_without("")

    def note_without(self, call_id: str) -> str | None:
        pending = self._account.pending_note(but=call_id) if self._account else None
        return "\n\n".join(filter(None, [*self.preface, pending])) or None

    def alive(self) -> None:
        self.heard_at = time.monotonic()

    async def retrying(
        self, message: str, http_status: int | None = None, delay_seconds: float | None = None
    ) -> None:
        now, before = time.monotonic(), self.outage
        message = self._reporter.mask.text(sanitize.text(message))[: limits.ERROR_MESSAGE_CHARS]
        since, attempts = (before.since, before.attempts + 1) if before else (now, 1)
        self.heard_at = now
        self.outage = Outage(since, now + (delay_seconds or 0), attempts, message)
        await self._reporter.send(
            events.ModelRetrying(
                turn_id=self.id,
                attempt=attempts,
                message=message,
                http_status=http_status,
                delay_ms=None if delay_seconds is None else round(1000 * delay_seconds),
            )
        )

    def steered(self, command_id: str) -> None:
        self._reporter.add(events.TurnSteered(turn_id=self.id, command_id=command_id))

    def delta(self, stream: Stream, item_id: str, text: str) -> None:
        self.heard_at = time.monotonic()
        self._live.add((stream, sanitize.name(item_id)), text)

    async def said(self, message_id: str, text: str) -> None:
        self.last_text = text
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
        self.heard_at, message_id = time.monotonic(), sanitize.name(message_id)
        self.outage = None
        await self._live.finish((stream, message_id))
        await self._reporter.send(
            kind(turn_id=self.id, message_id=message_id, text=sanitize.text(text))
        )

    async def hold(
        self, call_id: str, tool: ToolUse, rules: Sequence[RepositoryRule] = ()
    ) -> Denied | None:
        workspace = self._process.workspace
        if not self.busy:  # Before this call can make a part of a lost folder again.
            workspace.notice_vanished()
        objection = folders.objection(tool.input, workspace.earlier_folders, workspace.cwd)
        objection = objection or memory.objection(workspace, tool.input)
        return await self._decided(call_id, tool, rules, objection)

    async def refused(self, call_id: str, tool: ToolUse, reason: str) -> None:
        await self._decided(call_id, tool, (), sanitize.text(reason))

    def delegated(self, call_id: str) -> None:
        self._delegated.add(sanitize.name(call_id))

    async def _decided(
        self, call_id: str, tool: ToolUse, rules: Sequence[RepositoryRule], objection: str | None
    ) -> Denied | None:
        call_id, self.outage = sanitize.name(call_id), None
        if call_id in self._proposed:
            return Denied("This very call was made already, and is never repeated.")
        self._proposed.add(call_id)
        tool, mask = sanitize.tool(tool), self._reporter.mask
        proposal = work.CallProposed(
            turn_id=self.id,
            tool_call_id=call_id,
            tool=tool,
            objection=objection,
            masked=mask.data(tool.input) != tool.input,
        )
        answer = self._answer_from_earlier(proposal)
        while turn := await self._propose(proposal, rules):
            if call_id in turn.running_calls or call_id in turn.denied_calls:
                break
            if not _request(turn, call_id):
                return _OVER
            answer = await self._answer(call_id)
        else:
            return _OVER
        self._spans.call_started(call_id, tool.name, lambda: to_json(tool.input).decode())
        if call_id in turn.running_calls:
            self._running[call_id] = tool
            if tool.kind == "mcp":
                self._held[call_id] = tool
            if answer and answer.note:
                self._process.notices.approved(tool.name, answer.note)
            return None
        reason = turn.denied_calls[call_id]
        self._spans.call_ended(call_id, "denied", reason)
        return Denied(f"{reason} {answer.note}" if answer and answer.note else reason)

    def _answer_from_earlier(self, call: work.CallProposed) -> commands.RespondUserInput | None:
        """What a person said of this call while no process was there to hear it. Given once."""
        if not self._answered_earlier:
            return None
        logged = self._reporter.mask.message(call.tool)
        fingerprint = calls.tool_hash(logged, call.masked)
        for asked in self._answered_earlier:
            if (
                call.tool_call_id == asked.request.tool_call_id
                or fingerprint == asked.request.tool_hash
            ):
                self._answered_earlier.remove(asked)
                return asked.answer
        return None

    async def observed(self, call_id: str, tool: ToolUse) -> None:
        if (call_id := sanitize.name(call_id)) in self._proposed:
            return
        self._proposed.add(call_id)
        tool, self.heard_at, self.outage = sanitize.tool(tool), time.monotonic(), None
        self._running[call_id] = tool
        self._spans.call_started(call_id, tool.name, lambda: to_json(tool.input).decode())
        await self._reporter.send(
            work.CallProposed(turn_id=self.id, tool_call_id=call_id, tool=tool, running=True)
        )

    def take_held(self, tool: ToolUse, call_id: str | None = None) -> str | None:
        """The id of a running call with just this input. Each is given out once."""
        call_id = call_id or next((key for key, held in self._held.items() if held == tool), None)
        return call_id if self._held.pop(call_id or "", None) else None

    async def _propose(
        self, proposal: work.CallProposed, rules: Sequence[RepositoryRule]
    ) -> work.TurnOrders | None:
        async with self._checkpointing:  # The files must stand still while they are saved.
            pass
        await self._unless_frozen()
        with self.working():
            workspace = self._process.workspace
            # Afresh each time: a link may have changed while a person thought.
            if found := await real_paths.resolve(proposal.tool, workspace.cwd, workspace.home):
                proposal = proposal.model_copy(update={"places": found})
            if rules:
                restriction = repository_rules.restriction(rules, proposal.tool, found)
                proposal = proposal.model_copy(update={"restriction": restriction})
            return self._ours(await self._reporter.commit(proposal))

    async def call_ended(self, call_id: str, status: ToolStatus, output: str) -> None:
        call_id = sanitize.name(call_id)
        self._held.pop(call_id, None)
        self._delegated.discard(call_id)
        if not (tool := self._running.pop(call_id, None)):
            return
        output = sanitize.text(self._wholes.pop(call_id, output))
        self._spans.call_ended(call_id, status, output)
        ended = events.ToolCompleted(
            turn_id=self.id, tool_call_id=call_id, status=status, output=output
        )
        reports: Reports = []
        with self.working():
            await self._live.finish(("tool", call_id))
            # If this is cut short the call stays open in the log, and ends as `unknown`.
            if tool.kind not in _CHANGE_NOTHING and status in ("ok", "error"):
                async with self._checkpointing:
                    before = self._process.workspace.files_id
                    reports = await self._process.checkpoint_changes(self.id)
                    if self._has_changed(before, tool, status):
                        ended = ended.model_copy(update={"changed": True})
            # Logged only now, so that a call which the log shows as ended has its files saved.
            self._reporter.add(ended, *reports)
        await self._reporter.room()

    def _has_changed(self, files_id: bytes | None, tool: ToolUse, status: ToolStatus) -> bool:
        """A new edit is taken at its word, since ignored files do not count in `files_id`."""
        edited = tool.kind == "edit" and status == "ok" and tool != self._last_edit
        self._last_edit = tool if edited else self._last_edit
        return edited or files_id not in (None, self._process.workspace.files_id)

    async def ask(self, call_id: str, questions: list[Question]) -> Answered | Denied:
        self.outage = None
        await self._unless_frozen()
        same = (each for each in self._answered_earlier if each.request.questions == questions)
        if earlier := next(same, None):
            self._answered_earlier.remove(earlier)
            answer = earlier.answer
        else:
            call_id = sanitize.name(call_id)
            asked = work.QuestionAsked(turn_id=self.id, tool_call_id=call_id, questions=questions)
            await self._reporter.commit(asked)
            answer = await self._answer(call_id)
            await self._unless_frozen()
        return Answered(answer.answers, answer.note) if answer else Denied("Nobody answered.")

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

    async def _unless_frozen(self) -> None:
        if self.frozen:
            await asyncio.Future()

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        self._under_way += 1
        try:
            yield
        finally:
            self._under_way -= 1
            self.heard_at = time.monotonic()

    def _ours(self, orders: work.Orders) -> work.TurnOrders | None:
        return orders.turn if orders.turn and orders.turn.turn_id == self.id else None


def _request(turn: work.TurnOrders | None, call_id: str) -> work.RequestOrder | None:
    requests = turn.requests if turn else []
    return next((each for each in reversed(requests) if each.tool_call_id == call_id), None)

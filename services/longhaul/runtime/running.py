"""Runs one turn on this worker, from where the log says it stands to its end or handover."""

import asyncio
import logging
from dataclasses import replace

from longhaul.bus.connection import Bus
from longhaul.causes import first_cause
from longhaul.runtime import prompts, scrub
from longhaul.runtime.account import Account
from longhaul.runtime.agent import AgentError, Resumption, TurnResult
from longhaul.runtime.live import Live
from longhaul.runtime.process import AgentProcess
from longhaul.runtime.reporter import Reporter
from longhaul.runtime.supervision import Presence, Stopped, Supervisor
from longhaul.runtime.turn import LoggedTurn
from longhaul.tracing import TurnSpans
from longhaul_contracts import events, limits, work
from longhaul_contracts.bootstrap import BootstrapBody
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.model import Failure

_logger = logging.getLogger(__name__)


class TurnRunner:
    def __init__(
        self,
        bus: Bus,
        reporter: Reporter,
        process: AgentProcess,
        presence: Presence,
        body: BootstrapBody,
    ) -> None:
        self._bus = bus
        self._settings = bus.settings
        self._reporter = reporter
        self._process = process
        self._presence = presence
        self._body = body

    async def run(self, orders: work.TurnOrders) -> events.Spending | None:
        """Gives None if the turn has ended; or what it spent, if it is left for another worker."""
        reporter, body, turn_id = self._reporter, self._body, orders.turn_id
        prompt, traceparent = await prompts.read(reporter, orders.prompt)
        spans = TurnSpans(
            parent=traceparent,
            agent=body.agent.provider,
            session_id=body.session_id,
            turn_id=turn_id,
            model=reporter.orders.model,
            prompt=prompt.text,
            content=self._settings.trace_content,
        )
        reporter.traceparent = spans.traceparent
        worker = self._settings.worker_name
        live = Live(self._bus.nats, reporter.session, body.session_id, turn_id, worker)
        turn = LoggedTurn(turn_id, prompt, reporter, self._process, live, spans)
        result = _failed(TurnResult("failed"), AgentError(Code.WORKER_LOST, "The lease ended."))
        try:
            result = await self._checkpointed(turn_id, await self._play(turn, orders, live))
            result = replace(result, text=scrub.text(result.text or turn.last_text))
            spent = events.Spending(
                input_tokens=result.input_tokens, output_tokens=result.output_tokens, usd=result.usd
            )
            if result.status == "suspended":
                return spent
            ended = work.TurnEnded(
                turn_id=turn_id,
                status=result.status,
                text=result.text,
                spent=spent,
                error=result.error,
            )
            await reporter.commit(ended)
            return None
        finally:
            reporter.traceparent, self._presence.idle = None, False
            error_code = result.error.code if result.error else None
            spans.end(error_code, result.input_tokens, result.output_tokens, result.text)

    async def _play(self, turn: LoggedTurn, orders: work.TurnOrders, live: Live) -> TurnResult:
        process = self._process
        timeout_seconds = self._body.agent.turn_timeout_seconds or limits.TURN_SECONDS
        supervisor = Supervisor(
            self._settings, self._reporter, process, self._presence, turn, timeout_seconds
        )
        try:
            async with asyncio.TaskGroup() as tasks:
                others = tasks.create_task(live.run()), tasks.create_task(supervisor.run())
                agent = await process.ready()
                if not process.has_run:
                    await self._brief(turn, orders)
                supervisor.agent, process.has_run = agent, True
                result = await agent.run(turn)
                for task in others:
                    task.cancel()
        except Exception as raised:
            result = _outcome(first_cause(raised), self._reporter)
            await process.close()
        return _failed(result, supervisor.verdict) if supervisor.verdict else result

    async def _brief(self, turn: LoggedTurn, orders: work.TurnOrders) -> None:
        """Tells an agent that has just been restored what its conversation lacks."""
        workspace, reporter = self._process.workspace, self._reporter
        seq, saved = workspace.restored or (0, None)
        account = Account(turn.id, seq)
        if reporter.orders.generation > 1:
            async for event in reporter.events(min(seq, orders.started_seq), reporter.orders.head):
                account.add(event)
        moved_to = str(workspace.cwd) if workspace.has_moved else None
        turn.note = account.note(resumed=orders.resumed, moved_to=moved_to)
        if orders.resumed:
            served = [await prompts.read(reporter, each) for each in orders.steers if each.served]
            resumption = Resumption(
                has_prompt=saved is not None and saved.turn_id == turn.id,
                steers=tuple(prompt for prompt, _ in served),
                steps=tuple(account.steps),
                pending=tuple(each.request.tool_call_id or "" for each in account.pending.values()),
            )
            turn.resume(account, resumption)

    async def _checkpointed(self, turn_id: str, result: TurnResult) -> TurnResult:
        if not self._process.has_run:
            return result
        await self._process.settle()
        if result.status == "suspended":
            await self._process.close()
        self._reporter.add(checkpoint := await self._process.workspace.checkpoint(turn_id))
        if isinstance(checkpoint, events.CheckpointSkipped) and result.status == "completed":
            message = f"The turn's work is only on this worker's disk. {checkpoint.reason}"
            return _failed(result, AgentError(Code.CHECKPOINT_FAILED, message))
        return result


def _outcome(error: Exception, reporter: Reporter) -> TurnResult:
    match error:
        case Stopped():
            return error.result
        case Refusal(code=Code.FENCED):
            raise error from None
        case AgentError():
            return _failed(TurnResult("failed"), error)
    _logger.error("The provider failed in %s", reporter.session.token, exc_info=error)
    why = f"The provider failed with {type(error).__name__}; see the worker's log."
    return _failed(TurnResult("failed"), AgentError(Code.AGENT_FAILED, why, retryable=True))


def _failed(result: TurnResult, error: AgentError) -> TurnResult:
    failure = Failure(code=error.code, message=scrub.text(str(error)), retryable=error.retryable)
    return replace(result, status="failed", error=failure)

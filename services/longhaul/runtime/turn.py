"""Runs one turn on this worker, from where the log says it stands to its end or handover."""

import asyncio
from dataclasses import replace

from longhaul.bus.connection import Bus
from longhaul.exception_groups import first_cause
from longhaul.extensions.agents import Resumption, TurnResult
from longhaul.observability.tracing import TurnSpans, TurnTrace
from longhaul.runtime import faults
from longhaul.runtime.agent import AgentProcess
from longhaul.runtime.context import handoff, prompts, structured_output
from longhaul.runtime.context.resume_note import Account
from longhaul.runtime.errands import Errands, failed
from longhaul.runtime.journal_client import Reporter
from longhaul.runtime.reports import sanitize
from longhaul.runtime.reports.deltas import Live
from longhaul.runtime.reports.usage_meter import Meter
from longhaul.runtime.turn_log import TurnLog
from longhaul.runtime.watchdog import Presence, Stopped, Watchdog
from longhaul_contracts import events, work
from longhaul_contracts.bootstrap import BootstrapBody
from longhaul_contracts.commands import SendPrompt
from longhaul_contracts.errors import Code
from longhaul_contracts.model import Failure

_SANDBOX_SUSPECT = (Code.SANDBOX_FAILED, Code.AGENT_FAILED, Code.INTERNAL)


class TurnRunner:
    def __init__(
        self,
        bus: Bus,
        reporter: Reporter,
        process: AgentProcess,
        errands: Errands,
        presence: Presence,
        body: BootstrapBody,
    ) -> None:
        self._bus = bus
        self._settings = bus.settings
        self._reporter = reporter
        self._process = process
        self._errands = errands
        self._presence = presence
        self._body = body
        # The last turn that it was given, and its spans while they are open.
        self._turn_id: str | None = None
        self._spans: TurnSpans | None = None

    def cut_short(self, failure: Failure) -> str | None:
        """For when the session is given up after a fault. Gives the last turn that ran here."""
        self._end_spans(TurnResult("failed", error=failure))
        return self._turn_id

    async def run(self, orders: work.TurnOrders) -> events.Spending | None:
        """Gives None if the turn has ended; or what it spent, if it is left for another worker."""
        reporter, body, turn_id = self._reporter, self._body, orders.turn_id
        self._turn_id = turn_id
        command, traceparent = await prompts.command(reporter, orders.prompt)
        prompt = prompts.for_agent(orders.prompt, command)
        worker = self._settings.worker_name
        trace = TurnTrace(
            parent=traceparent,
            tenant=reporter.session.tenant,
            session_id=body.session_id,
            turn_id=turn_id,
            started_seq=orders.started_seq,
            agent=body.agent.provider,
        )
        spans = self._spans = TurnSpans(
            trace.attempt(worker, reporter.orders.generation),
            model=reporter.orders.model,
            prompt=prompt.text,
            content=reporter.mask.text if self._settings.trace_content else None,
            is_lost=lambda: reporter.is_fenced,
        )
        reporter.traceparent = spans.traceparent
        live = Live(
            self._bus.nats, reporter.session, body.session_id, turn_id, worker, reporter.mask
        )
        meter = Meter(turn_id, reporter, self._settings.prices)
        turn = TurnLog(turn_id, prompt, reporter, self._process, live, spans, meter)
        try:
            with spans.named_in_the_log():
                return await self._see_through(turn, command, orders, live, meter)
        finally:
            reporter.traceparent, self._presence.idle = None, False

    async def _see_through(
        self,
        turn: TurnLog,
        command: SendPrompt,
        orders: work.TurnOrders,
        live: Live,
        meter: Meter,
    ) -> events.Spending | None:
        reporter, turn_id = self._reporter, orders.turn_id
        result, ran = await self._play(turn, command, orders, live)
        spent = await meter.close(result)
        result = replace(
            result, text=reporter.mask.text(sanitize.text(result.text or turn.last_text))
        )
        try:
            if (schema := command.output_schema) is not None:
                result = await structured_output.checked(result, schema)
            result = await self._errands.after(turn_id, command, result, ran)
        except Exception as raised:
            # The session stays here, since this disk may have the only copy of the turn's work.
            failure = await self._stop_agent_for(raised, Code.INTERNAL)
            result = replace(result, status="failed", error=result.error or failure)
            await faults.save_files(self._process, reporter, turn_id)
        if result.status == "suspended":
            self._end_spans(result)
            return spent
        await turn.pass_notices_on()
        ended = work.TurnEnded(
            turn_id=turn_id,
            status=result.status,
            text=result.text,
            output=result.output,
            spent=spent,
            error=result.error and self._process.enclosing.explained(result.error),
        )
        await reporter.commit(ended)
        self._end_spans(result)
        if result.error and result.error.code in _SANDBOX_SUSPECT:
            with faults.logged(reporter, "Closing the sandbox failed"):
                await self._process.give_up_sandbox()
        await self._errands.ended(orders)
        return None

    async def _stop_agent_for(self, raised: Exception, code: Code) -> Failure:
        if faults.is_fenced(raised):
            raise raised
        failure = faults.failure(raised, self._reporter, code)
        with faults.logged(self._reporter, "Stopping the agent failed"):
            await self._process.close()
        return failure

    async def _play(
        self, turn: TurnLog, command: SendPrompt, orders: work.TurnOrders, live: Live
    ) -> tuple[TurnResult, bool]:
        """Also gives whether the agent got as far as running the turn."""
        process = self._process
        timeout_seconds = self._body.agent.turn_timeout_seconds
        watchdog = Watchdog(
            self._settings, self._reporter, process, self._presence, turn, timeout_seconds
        )
        if orders.tick_at_ms is not None:  # Other sessions may have spent what it shares.
            checked = (await self._reporter.commit(work.Tick())).turn
            if not checked or checked.interrupting:
                return TurnResult("interrupted"), False
        code = Code.INTERNAL
        try:
            async with asyncio.TaskGroup() as tasks:
                others = tasks.create_task(live.run()), tasks.create_task(watchdog.run())
                turn.prompt = replace(
                    turn.prompt, files=await self._errands.before(orders, command)
                )
                code = Code.AGENT_FAILED
                agent = (turn.unprompted and process.agent) or await process.ready()
                process.product.turn = turn
                restored = None if process.has_run else await self._brief(turn, orders)
                inherited = await handoff.account(self._reporter, process.workspace)
                lost = process.workspace.take_loss_note()
                turn.preface = [inherited, restored, lost, await turn.notices()]
                if (schema := command.output_schema) is not None:
                    turn.preface.append(structured_output.instruction(schema))
                await process.workspace.sync()
                watchdog.agent, process.has_run = agent, True
                result = await agent.run(turn)
                for task in others:
                    task.cancel()
        except Exception as raised:
            if isinstance(stopped := first_cause(raised), Stopped):
                result = stopped.result
                await process.close()
            else:
                result = TurnResult("failed", error=await self._stop_agent_for(raised, code))
        finally:
            process.product.turn = None
        result = failed(result, watchdog.verdict) if watchdog.verdict else result
        return result, watchdog.agent is not None

    async def _brief(self, turn: TurnLog, orders: work.TurnOrders) -> str | None:
        """What to tell an agent that has just been restored, of what its conversation lacks."""
        workspace, reporter = self._process.workspace, self._reporter
        seq, _ = workspace.restored or (0, None)
        account = Account(turn.id, seq)
        if reporter.orders.generation > 1:
            async for event in reporter.events(min(seq, orders.started_seq), reporter.orders.head):
                account.add(event)
        moved_to = str(workspace.cwd) if workspace.has_moved else None
        if orders.resumed:
            served = [await prompts.steer(reporter, each) for each in orders.steers if each.served]
            resumption = Resumption(
                has_prompt=workspace.holds_work_of(turn.id),
                steers=tuple(filter(None, served)),
                steps=tuple(account.steps),
                pending=tuple(each.request.tool_call_id or "" for each in account.pending.values()),
            )
            turn.resume(account, resumption)
        return account.note(resumed=orders.resumed, moved_to=moved_to)

    def _end_spans(self, result: TurnResult) -> None:
        spans, self._spans = self._spans, None
        if spans:
            error_code = result.error.code if result.error else None
            spans.end(error_code, result.input_tokens, result.output_tokens, result.text)

"""One session on this worker, from its claim to its release: carries out the journal's orders."""

import asyncio
import contextlib
import json
import logging

from longhaul.bus.connection import Bus
from longhaul.causes import first_cause
from longhaul.runtime import scrub
from longhaul.runtime.agent import Agent, AgentError, Notice, Prompt, TurnResult
from longhaul.runtime.lease import Lease
from longhaul.runtime.live import Live
from longhaul.runtime.process import AgentProcess
from longhaul.runtime.reporter import Reporter
from longhaul.runtime.turn import LoggedTurn
from longhaul.tracing import TurnSpans
from longhaul_contracts import commands, events, work
from longhaul_contracts.bootstrap import BootstrapBody
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.events import DetachReason
from longhaul_contracts.model import Failure

# An agent that takes longer than this to obey an interrupt is killed.
_INTERRUPT_SECONDS = 5

_logger = logging.getLogger(__name__)


class Attachment:
    def __init__(self, bus: Bus, lease: Lease, reporter: Reporter) -> None:
        self.reporter = reporter
        self.idle = False
        self._bus = bus
        self._settings = bus.settings
        self._lease = lease
        self._leaving: DetachReason | None = None
        self._tasks_told: set[str] = set()

    def leave(self, reason: DetachReason) -> None:
        """Gives the session up as soon as it has no turn."""
        self._leaving, self.idle = reason, False
        self.reporter.poke()

    async def run(self) -> None:
        """Returns when the session is no longer this worker's, with its agent gone."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.reporter.run())
                await self._serve()
        except* Refusal as refusals:
            if refusals.split(lambda each: getattr(each, "code", None) == Code.FENCED)[1]:
                raise

    async def _serve(self) -> None:
        bound, _ = await self.reporter.event(1)
        assert isinstance(bound, events.SessionBound)
        await self.reporter.until(bool)
        process = AgentProcess(
            self._settings, self._lease.deadline, self.reporter.session, bound.body, self._notify
        )
        try:
            while True:
                orders = self.reporter.orders
                if orders.turn:
                    await self._run_turn(bound.body, process, orders.turn)
                elif reason := "stopped" if orders.stopping else self._leaving:
                    await process.close()
                    self._leaving = None
                    # If a turn has started meanwhile, the journal declines and this loop goes on.
                    await self.reporter.commit(work.Released(reason=reason))
                else:
                    await self._rest(process.agent)
        finally:
            await process.close()

    async def _rest(self, agent: Agent | None) -> None:
        self.idle = True
        try:
            async with asyncio.timeout(self._settings.idle_seconds):
                while not (self._leaving or self.reporter.orders.turn):
                    if (orders := self.reporter.orders).stopping:
                        return
                    await self._stop_tasks(agent, orders)
                    await self.reporter.newer_than(orders)
        except TimeoutError:
            self._leaving = "idle"
        finally:
            self.idle = False

    async def _run_turn(
        self, body: BootstrapBody, process: AgentProcess, orders: work.TurnOrders
    ) -> None:
        prompt, traceparent = await self._prompt(orders.prompt)
        spans = TurnSpans(
            parent=traceparent,
            agent=body.agent.provider,
            session_id=body.session_id,
            turn_id=orders.turn_id,
            model=self.reporter.orders.model,
            prompt=prompt.text,
            content=self._settings.trace_content,
        )
        self.reporter.traceparent = spans.traceparent
        live = Live(
            self._bus.nats,
            self.reporter.session,
            body.session_id,
            orders.turn_id,
            self._settings.worker_name,
        )
        turn = LoggedTurn(orders.turn_id, prompt, self.reporter, live, spans)
        result = _failed(AgentError(Code.WORKER_LOST, "The worker let the session go."))
        try:
            result = await self._play(process, turn, live)
            if self._lease.lapsed:  # Then the keeper killed the agent, and it is not to blame.
                raise Refusal(Code.FENCED, "The lease has lapsed.")
            await self.reporter.commit(_ended(turn.id, result))
        finally:
            self.reporter.traceparent = None
            error_code = result.error.code if result.error else None
            spans.end(
                error_code, result.input_tokens, result.output_tokens, scrub.text(result.text)
            )

    async def _play(self, process: AgentProcess, turn: LoggedTurn, live: Live) -> TurnResult:
        try:
            agent = await process.ready(self.reporter.orders)
            if self.reporter.orders.turn and self.reporter.orders.turn.interrupting:
                return TurnResult("interrupted")
            async with asyncio.TaskGroup() as tasks:
                others = tasks.create_task(live.run()), tasks.create_task(self._relay(agent))
                result = await agent.run(turn)
                for task in others:
                    task.cancel()
            return result
        except Exception as raised:
            error = first_cause(raised)
            if isinstance(error, Refusal) and error.code == Code.FENCED:
                raise error from None
            if not isinstance(error, AgentError):
                _logger.exception("The provider failed in %s", self.reporter.session.token)
                why = f"The provider failed with {type(error).__name__}; see the worker's log."
                error = AgentError(Code.AGENT_FAILED, why, retryable=True)
            await process.close()
            return _failed(error)

    async def _relay(self, agent: Agent) -> None:
        """Passes steers, stopped tasks and an interrupt on to the running agent."""
        steered = 0
        while (turn := (orders := self.reporter.orders).turn) and not turn.interrupting:
            for steer in turn.steers[steered:]:
                await agent.steer((await self._prompt(steer))[0])
            steered = len(turn.steers)
            await self._stop_tasks(agent, orders)
            await self.reporter.newer_than(orders)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_INTERRUPT_SECONDS):
                await agent.interrupt()
                await asyncio.Future()
        raise AgentError(Code.AGENT_FAILED, "The agent ignored an interrupt, and was killed.")

    async def _stop_tasks(self, agent: Agent | None, orders: work.Orders) -> None:
        told, self._tasks_told = self._tasks_told, set(orders.stop_tasks)
        for task_id in self._tasks_told - told:
            if agent:
                with contextlib.suppress(AgentError):
                    await agent.stop_task(task_id)
            self._notify(events.TaskEnded(task_id=task_id, status="stopped"))

    async def _prompt(self, order: work.PromptOrder) -> tuple[Prompt, str | None]:
        received, traceparent = await self.reporter.event(order.seq)
        assert isinstance(received, events.CommandReceived)
        body = received.body
        assert isinstance(body, commands.SendPrompt)
        return Prompt(order.command_id, body.prompt, _speaker(body.user)), traceparent

    def _notify(self, notice: Notice) -> None:
        turn = self.reporter.orders.turn
        self.reporter.add(notice.model_copy(update={"turn_id": turn.turn_id if turn else None}))


def _speaker(user: commands.User | None) -> str | None:
    if not user:
        return None
    mention = getattr(user.sender_context, "mention", None)
    facts = {"name": user.name, "email": user.email, "slack": mention}
    # As JSON, a name cannot pass for anything but a name.
    quoted = json.dumps({key: value for key, value in facts.items() if value}, ensure_ascii=False)
    return f"[From {quoted}]"


def _failed(error: AgentError) -> TurnResult:
    failure = Failure(code=error.code, message=scrub.text(str(error)), retryable=error.retryable)
    return TurnResult("failed", error=failure)


def _ended(turn_id: str, result: TurnResult) -> work.TurnEnded:
    return work.TurnEnded(
        turn_id=turn_id,
        status=result.status,
        steers_served=list(result.steers_served),
        text=scrub.text(result.text),
        input_tokens=result.input_tokens,
        output_tokens=result.output_tokens,
        usd=result.usd,
        error=result.error,
    )

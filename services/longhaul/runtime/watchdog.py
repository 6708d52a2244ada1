"""Watches over a running turn: passes steers on, and decides when the agent must stop."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from longhaul.extensions.agents import Agent, AgentError, TurnResult
from longhaul.runtime.agent import AgentProcess
from longhaul.runtime.context import prompts
from longhaul.runtime.journal_client import Reporter
from longhaul.runtime.system import timeouts
from longhaul.runtime.turn_log import TurnLog
from longhaul.settings import Settings
from longhaul_contracts import work
from longhaul_contracts.errors import Code
from longhaul_contracts.events import DetachReason
from longhaul_contracts.model import Failure

# An agent that takes longer than this to stop when asked is killed.
_OBEY_SECONDS = 8
_TICK_SECONDS = 0.2


class Stopped(Exception):
    """The turn is over without the agent's help."""

    def __init__(self, result: TurnResult) -> None:
        self.result = result


@dataclass
class Presence:
    """What the worker and a session's attachment know of each other."""

    # Nothing is running, so the session could give up its slot at no loss.
    idle: bool = False
    leaving: DetachReason | None = None


class Watchdog:
    def __init__(
        self,
        settings: Settings,
        reporter: Reporter,
        process: AgentProcess,
        presence: Presence,
        turn: TurnLog,
        timeout_seconds: float | None,
    ) -> None:
        # Set while the agent is running the turn.
        self.agent: Agent | None = None
        # Set if the turn has failed, whatever the agent goes on to say.
        self.verdict: AgentError | None = None
        self._settings = settings
        self._reporter = reporter
        self._process = process
        self._presence = presence
        self._turn = turn
        self._timeout_seconds = timeout_seconds
        self._offered: set[str] = set()
        self._ticked_at_ms: int | None = None
        self._idle_since: float | None = None
        self._leaving_since: float | None = None
        # The session's frozen time as last seen; and how much of it fell in the turn's running
        # time, and in the model's latest outage, which is known by its start.
        self._seen_frozen_seconds = reporter.deadline.frozen_seconds
        self._frozen_seconds = 0.0
        self._frozen_in_outage: dict[float, float] = {}

    async def run(self) -> None:
        """Ends only by cancellation, or with `Stopped` or `AgentError`."""
        while (turn := (orders := self._reporter.orders).turn) and not turn.interrupting:
            waiting = any(each.outcome is None for each in turn.requests)
            if self._is_frozen(is_counted=not (waiting or turn.setting_up)):
                await asyncio.sleep(_TICK_SECONDS)
                continue
            if self._out_of_time(turn, waiting) or self._model_is_down():
                break
            if self._should_leave(waiting):
                await self._stop(lambda agent: agent.suspend(), TurnResult("suspended"))
            self._check_silence(waiting)
            self._tick(turn, waiting)
            await self._offer_steers(turn)
            await self._process.stop_tasks()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_TICK_SECONDS):
                    await self._reporter.until(partial(self._needs_a_look, orders))
        message = f"The agent ignored the interrupt for {_OBEY_SECONDS} s, and was killed."
        ignored = Failure(code=Code.AGENT_FAILED, message=message, retryable=True)
        killed = TurnResult("interrupted", error=ignored if self.agent else None)
        await self._stop(lambda agent: agent.interrupt(), killed)

    def _is_frozen(self, is_counted: bool) -> bool:
        """Also takes the time that the agent has spent so off every clock that judges it."""
        total = self._reporter.deadline.frozen_seconds
        if seconds := total - self._seen_frozen_seconds:
            self._seen_frozen_seconds = total
            self._frozen_seconds += seconds if is_counted else 0
            self._turn.heard_at = min(self._turn.heard_at + seconds, time.monotonic())
            self._idle_since = self._idle_since and self._idle_since + seconds
            if outage := self._turn.outage:
                so_far = self._frozen_in_outage.get(outage.since, 0)
                self._frozen_in_outage = {outage.since: so_far + seconds}
        return bool(self._reporter.deadline.late_seconds)

    def _needs_a_look(self, seen: work.Orders, orders: work.Orders) -> bool:
        """Most orders only let a call run. What depends on time alone waits for the next tick."""
        turn, was = orders.turn, seen.turn
        return orders is not seen and bool(
            not (turn and was)
            or turn.interrupting
            or turn.steers
            or turn.requests
            or was.requests
            or orders.stop_tasks
            or self._presence.leaving
        )

    def _running_seconds(self, turn: work.TurnOrders, waiting: bool) -> float:
        stands_still = waiting or turn.setting_up
        since_orders = 0 if stands_still else time.monotonic() - self._reporter.orders_at
        return turn.running_ms / 1000 + since_orders

    def _tick(self, turn: work.TurnOrders, waiting: bool) -> None:
        due_ms = turn.tick_at_ms
        if (
            due_ms
            and due_ms != self._ticked_at_ms
            and 1000 * self._running_seconds(turn, waiting) >= due_ms
        ):
            self._ticked_at_ms = due_ms
            self._reporter.add(work.Tick())

    def _out_of_time(self, turn: work.TurnOrders, waiting: bool) -> bool:
        seconds = self._timeout_seconds or turn.timeout_seconds
        if self._running_seconds(turn, waiting) - self._frozen_seconds > seconds:
            message = (
                f"The turn ran for more than {seconds:g} s. Send a prompt to go on, "
                "or give new sessions a longer agent.turnTimeoutSeconds (--turn-timeout)."
            )
            self.verdict = AgentError(Code.TURN_TIMEOUT, message)
        return self.verdict is not None

    def _model_is_down(self) -> bool:
        outage, seconds = self._turn.outage, self._settings.model_retry_seconds
        frozen_seconds = self._frozen_in_outage.get(outage.since, 0) if outage else 0
        if outage and time.monotonic() - outage.since - frozen_seconds > seconds:
            message = (
                f"The model failed for {seconds:g} s, {outage.attempts} times in a row. "
                f"Send the prompt again later. {outage.message}"
            )
            self.verdict = AgentError(Code.MODEL_ERROR, message, retryable=True)
        return self.verdict is not None

    def _should_leave(self, waiting: bool) -> bool:
        now, presence = time.monotonic(), self._presence
        idle = waiting and not self._turn.busy
        presence.idle = idle and not presence.leaving
        self._idle_since = (self._idle_since or now) if idle else None
        if self._idle_since and now - self._idle_since >= self._settings.idle_seconds:
            presence.leaving = presence.leaving or "idle"
        if not presence.leaving:
            return False
        self._turn.frozen = True
        self._leaving_since = self._leaving_since or now
        if now - self._leaving_since > self._settings.drain_seconds:
            raise Stopped(TurnResult("suspended"))
        return not self._turn.busy

    def _check_silence(self, waiting: bool) -> None:
        now, seconds = time.monotonic(), self._settings.silence_seconds
        backing_off = self._turn.outage and now < self._turn.outage.next_try_at
        if waiting or backing_off or self._turn.busy or self._reporter.behind or not self.agent:
            self._turn.heard_at = now
        elif now - self._turn.heard_at > seconds:
            message = (
                f"The agent was silent for {seconds:g} s, and was killed. Send a prompt to go on."
            )
            raise AgentError(Code.AGENT_SILENT, message, retryable=True)

    async def _offer_steers(self, turn: work.TurnOrders) -> None:
        for steer in turn.steers:
            if self.agent and not (steer.served or steer.command_id in self._offered):
                self._offered.add(steer.command_id)
                if prompt := await prompts.steer(self._reporter, steer):
                    await self.agent.steer(prompt)

    async def _stop(self, ask: Callable[[Agent], Awaitable[None]], otherwise: TurnResult) -> None:
        if self.agent:
            with contextlib.suppress(TimeoutError):
                async with timeouts.timeout(_OBEY_SECONDS):
                    await ask(self.agent)
                    await asyncio.Future()
        raise Stopped(otherwise)

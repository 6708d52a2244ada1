"""Runs a session's turns on Claude Code, and starts the program again when it has died."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from longhaul.runtime.agent import Agent, Launch, Prompt, Turn, TurnResult
from longhaul.runtime.providers.claude.connection import Connection, connect
from longhaul.runtime.providers.claude.progress import Progress

_INTERRUPT_AGAIN_SECONDS = 0.5
_INTERRUPT_SECONDS = 10


@contextlib.asynccontextmanager
async def start(launch: Launch) -> AsyncIterator[Agent]:
    async with contextlib.AsyncExitStack() as stack:
        agent = _Claude(launch, stack)
        await agent.connected()
        yield agent


class _Claude:
    def __init__(self, launch: Launch, stack: contextlib.AsyncExitStack) -> None:
        self._launch = launch
        self._stack = stack
        self._connection: Connection | None = None
        self._progress: Progress | None = None

    async def connected(self) -> Connection:
        if self._connection is None or self._connection.pipes.ended.done():
            await self._disconnect()
            self._connection = await self._stack.enter_async_context(connect(self._launch))
        return self._connection

    async def run(self, turn: Turn) -> TurnResult:
        progress = self._progress = Progress(turn, self._launch.sandbox.env)
        try:
            connection = await self.connected()
            await _follow(connection, progress, turn.prompt)
        finally:
            self._progress = None
        # It died, or would not stop. Either way nothing of this turn may reach the next.
        if progress.busy or connection.pipes.ended.done():
            await self._disconnect()
        await progress.transcript.end_calls("interrupted" if progress.interrupted else "unknown")
        spent = connection.spent()
        return TurnResult(
            "failed"
            if progress.failure
            else "interrupted"
            if progress.interrupted
            else "completed",
            progress.transcript.text,
            tuple(progress.served),
            spent.input_tokens,
            spent.output_tokens,
            spent.usd,
            progress.failure,
        )

    async def steer(self, prompt: Prompt) -> None:
        if self._progress:
            self._progress.steers.append(prompt)
            self._progress.changed.set()

    async def interrupt(self) -> None:
        if self._progress:
            self._progress.interrupted = True
            self._progress.changed.set()

    async def stop_task(self, task_id: str) -> None:
        if self._connection:
            self._connection.stop_task(task_id)

    async def _disconnect(self) -> None:
        self._connection = None
        await self._stack.aclose()


async def _follow(connection: Connection, progress: Progress, prompt: Prompt) -> None:
    def wake(_: object) -> None:
        progress.changed.set()

    ended = connection.pipes.ended
    ended.add_done_callback(wake)
    connection.progress = progress
    try:
        if not progress.stopping:
            connection.send(progress.message(prompt))
        while not progress.stopping:
            if progress.fault:
                raise progress.fault
            if not progress.busy and progress.steers:
                connection.send(progress.message(progress.steers.popleft()))
            elif not progress.busy and not connection.has_sub_agents:
                return
            if ended.done():
                progress.failure = connection.failure(ended.result())
                return
            await progress.changed.wait()
            progress.changed.clear()
        await _stop(connection, progress)
    finally:
        ended.remove_done_callback(wake)
        connection.progress = None
        progress.close()


async def _stop(connection: Connection, progress: Progress) -> None:
    """Interrupts until the result comes: a prompt that is still queued outlives an interrupt."""
    if not progress.busy and connection.has_sub_agents:
        connection.interrupt()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_INTERRUPT_SECONDS):
            while progress.busy and not connection.pipes.ended.done():
                connection.interrupt()
                progress.changed.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_INTERRUPT_AGAIN_SECONDS):
                        await progress.changed.wait()

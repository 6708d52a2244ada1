"""`longhaul chat`: turn after turn at the terminal, in a session that outlasts the command."""

import asyncio
import contextlib
import os
import shlex
import signal
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Sequence
from functools import partial

from pydantic import ValidationError
from rich.console import Console

from longhaul.cli import exits, installations
from longhaul.cli.approval_prompts import Answerer
from longhaul.cli.sessions import transcript_page
from longhaul.cli.transcript import Transcript
from longhaul.cli.turns import run_flags, session_start, slash_commands, turn_display
from longhaul.cli.turns.chat_input import Leave, Pipe, Terminal
from longhaul.cli.turns.slash_commands import Seat
from longhaul.client import Event, Refusal
from longhaul.client.handlers import faults
from longhaul.exception_groups import first_cause
from longhaul.settings import Settings
from longhaul_contracts import events

_RECENT_MESSAGES = 20
_BUSY = ("starting", "running", "waiting")


async def main(
    settings: Settings,
    agent: str | None,
    session_id: str | None,
    model: str | None,
    rules: dict[str, list[str]],
    unattended: bool,
    budget: list[str],
    guards: list[str],
    turn_timeout: float | None,
    scripted: bool,
    trust: bool,
) -> int:
    arguments = run_flags.open_arguments(
        agent, model, rules, unattended, budget, guards, turn_timeout
    )
    insist = any((agent, model, *rules.values(), unattended, budget, guards, turn_timeout))
    view, outlasts = Transcript(Console(highlight=False)), installations.is_running(settings)
    opened = session_start.opened(settings, session_id, arguments, insist, scripted, trust, view)
    async with opened as both:
        seat = Seat(settings, *both, view)
        chat = Chat(seat)
        try:
            await chat.converse()
        except* Leave:
            data = ["--data", str(settings.data)] if settings.data else []
            flags = [*data, *["--trust"] * trust]
            again = shlex.join(["longhaul", "chat", *flags, f"--session={seat.session.id}"])
            fate = "goes on" if outlasts else "is saved, and its stack stops with this command"
            view.note(f"The session {fate}. To come back: {again}", "dim")
    return exits.FAILED if chat.has_failed and not chat.is_interactive else 0


class Chat:
    def __init__(self, seat: Seat) -> None:
        self.is_interactive = os.isatty(0) and os.isatty(1)
        self.has_failed = False
        self._seat, self._view = seat, seat.view
        self._keyboard: Terminal | Pipe = (
            Terminal(seat.view, slash_commands.COMMANDS) if self.is_interactive else Pipe(seat.view)
        )
        self._interrupt: Callable[[], object] | None = None

    async def converse(self) -> None:
        """Ends with `Leave`."""
        task = asyncio.current_task()
        assert task

        def on_ctrl_c() -> None:
            interrupt, self._interrupt = self._interrupt or task.cancel, None
            interrupt()

        # Only Ctrl-C ends a turn. A terminal that closes, or SIGTERM, leaves it running.
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, on_ctrl_c)
        if self.is_interactive:
            self._view.note("/help lists the commands. Ctrl-D leaves.", "dim")
        while True:
            await self._surviving(self._catch_up())
            if (line := await self._keyboard.prompt(self._news)).strip():
                await self._surviving(self._take(line))

    async def _surviving(self, work: Awaitable[None]) -> None:
        try:
            await work
        except* (Refusal, exits.Failure, ValidationError) as raised:
            error = first_cause(raised)
            why = faults(error) if isinstance(error, ValidationError) else str(error)
            self._view.note(why, "red")
            self.has_failed = True

    async def _take(self, line: str) -> None:
        seat = self._seat
        if line.startswith("//"):
            line = line[1:]
        elif line.startswith("/") and "\n" not in line.strip():
            await slash_commands.obey(seat, line)
            return
        if turn := await turn_display.submit(seat.session, line, [], live=True):
            await self._watch(turn, partial(turn_display.call_off, turn))
        else:
            self.has_failed = True
            await slash_commands.tell_of_block(seat, is_known=False)

    async def _catch_up(self) -> None:
        """Shows what happened unwatched, and sees any turn that is under way to its end."""
        seat = self._seat
        while True:
            summary = await seat.session.summary()
            if summary.head > seat.seen:
                await self._show_messages(summary.head)
            if summary.state not in _BUSY:
                return
            waiting = [
                await seat.session.whole(each)
                async for each in seat.client.approvals(session_id=seat.session.id)
                if each.seq <= summary.head
            ]
            requests = [each for each in waiting if isinstance(each, events.InputRequested)]
            self._view.note("A turn is under way.", "dim")
            rest = self._rest_of_turn(has_begun=summary.state != "starting")
            await self._watch(rest, seat.session.interrupt, requests)

    async def _show_messages(self, head: int) -> None:
        seat = self._seat
        page = await seat.session.transcript(limit=_RECENT_MESSAGES)
        if page.cursor and page.messages[0].seq > seat.seen:
            self._view.note(f"Earlier: longhaul transcript {shlex.quote(seat.session.id)}", "dim")
        for message in page.messages:
            if seat.seen < message.seq <= head:
                transcript_page.show(self._view, message)
        seat.seen = head

    async def _rest_of_turn(self, has_begun: bool) -> AsyncIterator[Event[events.Payload]]:
        seat = self._seat
        async with contextlib.aclosing(seat.session.follow(seat.seen, live=True)) as log:
            async for event in log:
                match event.payload:
                    case events.TurnStarted():
                        has_begun = True
                        await self._show_messages(event.seq)
                    case events.RuntimeAttached() if not has_begun:  # This is no takeover.
                        continue
                yield event
                match event.payload:
                    case events.TurnCompleted():
                        return
                    case events.StateChanged(state=state) if state not in _BUSY:
                        return

    async def _watch(
        self,
        turn: AsyncIterable[Event[events.Payload]],
        interrupt: Callable[[], Awaitable[None]],
        waiting: Sequence[events.InputRequested] = (),
    ) -> None:
        """The first Ctrl-C ends the turn properly; a second one only leaves."""
        seat = self._seat
        answerer = Answerer(seat.session, self._view, self._keyboard)
        async with asyncio.TaskGroup() as tasks:
            listening = tasks.create_task(self._keyboard.listen())
            self._interrupt = lambda: tasks.create_task(self._surviving(interrupt()))
            try:
                status, seq = await turn_display.watch(
                    seat.session, turn, self._view, answerer, waiting
                )
            finally:
                self._interrupt = None
            listening.cancel()
        seat.seen = max(seat.seen, seq)
        if status == exits.FAILED:
            self.has_failed = True
            await slash_commands.tell_of_block(seat, is_known=True)

    async def _news(self) -> None:
        async with contextlib.aclosing(self._seat.session.follow(self._seat.seen)) as log:
            async for event in log:
                if isinstance(event.payload, events.TurnStarted):
                    return

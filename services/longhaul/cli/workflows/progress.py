"""Shows an execution's steps as they start and end, and asks what it and its sessions ask."""

import asyncio
import contextlib
import shlex

from longhaul.cli.approval_prompts import ApprovalPrompt
from longhaul.cli.exits import Failure
from longhaul.cli.guards.approvals import whole
from longhaul.cli.terminal import Keyboard, visible_line
from longhaul.cli.turn_printer import Transcript
from longhaul.cli.workflows.table import brief, cost
from longhaul.client import Client, Session
from longhaul.client.executions import Execution
from longhaul.exception_groups import first_cause
from longhaul_contracts import actions, events
from longhaul_contracts.errors import Code, ignoring
from longhaul_contracts.reports import Approval

_POLL_SECONDS = 0.5
_LINE_CHARS = 200
_STYLES = {"completed": "green", "failed": "red", "cancelled": "yellow", "skipped": "dim"}


class Progress:
    def __init__(self, client: Client, execution: Execution, transcript: Transcript) -> None:
        self._client, self._execution, self._transcript = client, execution, transcript
        self._keyboard = Keyboard()
        # With nobody at the keyboard, a request waits for an answer from elsewhere.
        self._prompt = ApprovalPrompt(transcript, self._keyboard, denies_at_end=False)
        # Held while a question is up, so that nothing comes between it and its answer.
        self._screen = asyncio.Lock()

    async def follow(self, after: int) -> None:
        """Until the execution ends."""
        try:
            await self._follow(after)
        except Exception as raised:
            if getattr(first_cause(raised), "code", None) != Code.UNKNOWN_SESSION:
                raise
            raise Failure(f"{self._execution.id} has been deleted.") from None
        finally:
            self._transcript.note("")

    async def _follow(self, after: int) -> None:
        async with asyncio.TaskGroup() as tasks:
            asking = tasks.create_task(self._ask_forever(tasks))
            async with contextlib.aclosing(self._execution.follow(after)) as followed:
                async for event in followed:
                    if isinstance(event.payload, events.ExecutionEnded):
                        break
                    if line := _line(event.payload):
                        is_watched = self._keyboard.is_terminal
                        async with self._screen if is_watched else contextlib.nullcontext():
                            self._transcript.note(*line)
            asking.cancel()

    async def _ask_forever(self, tasks: asyncio.TaskGroup) -> None:
        """Two queries find the requests of any number of sessions, however old."""
        asking: dict[tuple[str, str], asyncio.Task[None]] = {}
        try:
            while True:
                with ignoring(Code.UNAVAILABLE):
                    waiting = {(e.session_id, e.request_id): e for e in await self._waiting()}
                    for key in asking.keys() - waiting.keys():
                        asking.pop(key).cancel()
                    for key, approval in waiting.items():
                        if key not in asking:
                            asking[key] = tasks.create_task(self._ask(approval))
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            for task in asking.values():
                task.cancel()

    async def _waiting(self) -> list[Approval]:
        own = self._client.approvals(session_id=self._execution.id)
        of_sessions = self._client.approvals(labels={"execution": self._execution.id})
        return [each async for each in own] + [each async for each in of_sessions]

    async def _ask(self, approval: Approval) -> None:
        names = visible_line(shlex.join([approval.session_id, approval.request_id]))
        command = f"longhaul {'approve' if approval.tool else 'answer'} {names}"
        async with self._screen:
            self._transcript.note(f"Answer here, or with: {command}", "dim")
            try:
                session = Session(self._client.queries, approval.session_id)
                await self._prompt.answer(session, await whole(self._client, approval))
            except EOFError:
                self._transcript.note(f"Waiting for: {command}", "yellow")


def _line(event: events.Payload) -> tuple[str, str] | None:
    """With its style."""
    match event:
        case events.StepStarted() if not event.path.endswith("]"):
            again = f", try {event.attempt}" if event.attempt > 1 else ""
            doing = _doing(event.action)
            return (f"{event.path}: {doing}{again}", "") if doing else None
        case events.StepEnded():
            said = None if event.parts is not None else event.output
            parts = (
                f"{event.path}: {event.status}",
                brief(event.error.message if event.error else said, _LINE_CHARS),
                cost(event.usage),
                event.retry_at and f"next try at {event.retry_at}",
            )
            return " · ".join(filter(None, parts)), _STYLES[event.status]
    return None


def _doing(action: actions.Action) -> str | None:
    match action:
        case actions.SessionCommand():
            return f"running in session {action.session_id}"
        case actions.AwaitSignal():
            return f"waiting for the signal {visible_line(action.signal)}"
        case actions.Timer():
            return f"sleeping until {action.until}"
        case actions.ReverseCall():
            return f"calling {visible_line(action.method)}"
        case actions.NestedSteps(items=list(items)):
            return f"running {len(items):,} item{'s' * (len(items) != 1)}"
        case actions.AwaitApproval():
            return None
    return "running"

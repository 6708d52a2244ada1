"""One Claude Code process: what it is sent, its background tasks and what it has spent."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine
from typing import Any, Literal

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient

from longhaul.extensions.agents import AgentError, Denied, Launch, Turn
from longhaul.extensions.sandboxes import Process
from longhaul.runtime.providers.claude import conversation, program
from longhaul.runtime.providers.claude.hooks import Hooks
from longhaul.runtime.providers.claude.progress import Progress
from longhaul.runtime.providers.claude.spending import Spending
from longhaul.runtime.providers.claude.transport import Frame, Pipes
from longhaul.runtime.providers.streams import Streams
from longhaul.runtime.providers.tool_server import tool_server
from longhaul_contracts.bootstrap import TOOL_SERVER
from longhaul_contracts.errors import Code
from longhaul_contracts.events import ContextCompacted, TaskEnded, TaskStarted

_ASK_AGAIN_SECONDS = 30
_REFUSE_SECONDS = 10
_INTERRUPT_AGAIN_SECONDS = 0.1
_USAGE_SECONDS = 3
_GET_USAGE = {"subtype": "get_usage", "skip_behaviors": True}
_POLL_SECONDS = 0.005
_SUB_AGENTS = ("local_agent", "local_workflow")
_TASK_ENDINGS: dict[str, Literal["completed", "failed", "stopped"]] = {
    "completed": "completed",
    "failed": "failed",
    "stopped": "stopped",
    "killed": "stopped",
}


@contextlib.asynccontextmanager
async def connect(launch: Launch) -> AsyncIterator["Connection"]:
    async with contextlib.AsyncExitStack() as stack:
        try:
            opened = await asyncio.to_thread(conversation.open_in, launch.home)
            argv = await asyncio.to_thread(program.command, launch, opened)
            starting = launch.sandbox.start(argv, launch.cwd, program.environment(launch))
            process = await stack.enter_async_context(starting)
        except OSError as error:
            message = f"Claude Code did not start: {error}. Check the session's folders."
            raise AgentError(Code.AGENT_FAILED, message) from error
        connection = Connection(launch, process, opened)
        stack.push_async_callback(connection.close)
        await connection.open()
        yield connection


class Connection:
    def __init__(self, launch: Launch, process: Process, opened: conversation.Conversation) -> None:
        self.conversation = opened
        self._returned, self._finished = asyncio.Event(), asyncio.Event()
        self.progress: Progress | None = None
        # While a turn that Claude Code started by itself waits for the worker to follow it.
        self._followed: asyncio.Event | None = None
        self._streams = Streams(process, program.TITLE, launch.sandbox.env)
        self.pipes = Pipes(self._streams, self._receive)
        self._launch = launch
        # Whether a sub-agent is at work, or Claude Code has yet to take up what one found.
        self.has_sub_agents = False
        self._tasks: set[str] = set()
        self.spending = Spending()
        self._requests: set[asyncio.Task[None]] = set()
        self.hooks = Hooks(launch, opened.found.deferred, lambda: self.progress)
        server = tool_server(launch.product)
        options = ClaudeAgentOptions(
            hooks=self.hooks.matchers(),
            can_use_tool=self.hooks.confirm,
            verbatim_prompts=True,
            mcp_servers={TOOL_SERVER: {"type": "sdk", "name": TOOL_SERVER, "instance": server}},
        )
        self._client = ClaudeSDKClient(options, self.pipes)

    async def open(self) -> None:
        opening: asyncio.Future[Any] = asyncio.create_task(self._client.connect())
        try:
            await asyncio.wait([opening, self.pipes.ended], return_when=asyncio.FIRST_COMPLETED)
        finally:
            if opening.cancel():
                await asyncio.wait([opening])
        error = None if opening.cancelled() else opening.exception()
        if self.conversation.found.deferred and not error:
            either: list[asyncio.Future[Any]] = [self.hooks.asked_again, self.pipes.ended]
            await asyncio.wait(either, timeout=_ASK_AGAIN_SECONDS, return_when="FIRST_COMPLETED")
        self.hooks.asked_again.cancel()
        if self.pipes.ended.done():
            raise self.failure(self.pipes.ended.result())
        if error:
            raise self.failure(f"did not start ({error})")

    async def close(self) -> None:
        for request in self._requests:
            request.cancel()
        await self._client.disconnect()
        await self._streams.close()
        for task_id in list(self._tasks):
            self._task_ended(task_id, "failed" if self.pipes.ended.done() else "stopped")

    def failure(self, what: str) -> AgentError:
        return self._streams.failure(what)

    def send(self, message: Frame) -> None:
        async def once() -> AsyncIterator[Frame]:
            yield message

        self._request(self._client.query(once()))

    def interrupt(self) -> None:
        self._request(self._client.interrupt())

    def stop_task(self, task_id: str) -> None:
        if task_id in self._tasks:
            self._request(self._client.stop_task(task_id))

    def follow_own_turn(self) -> bool:
        """False if there is none, since the process that began it has gone."""
        followed, self._followed = self._followed, None
        if followed:
            followed.set()
        return followed is not None

    async def _woke(self) -> None:
        """Reads no further until the log has a turn for it, or a prompt's has come first."""
        followed = self._followed = asyncio.Event()
        if await self._launch.wake():
            await followed.wait()
        self._followed = None

    async def refuse_deferred(self, refusal: Denied) -> None:
        """Claude Code would go on with the call's turn, so that is cut short."""
        self.hooks.release_deferred(refusal)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_REFUSE_SECONDS):
                # An earlier interrupt would put its own words in place of the refusal.
                await self._returned.wait()
                while not self._finished.is_set() and not self.pipes.ended.done():
                    self.interrupt()
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(self._finished.wait(), _INTERRUPT_AGAIN_SECONDS)

    async def written(self, entry_id: str | None, seconds: float) -> None:
        """Waits until the history has this entry. It needs nothing of the reader."""
        with contextlib.suppress(AgentError, TimeoutError):
            async with asyncio.timeout(seconds):
                while entry_id and not self.pipes.ended.done():
                    await self._launch.sandbox.sync(self._launch.home)
                    if await asyncio.to_thread(self.conversation.tail.has, entry_id):
                        return
                    await asyncio.sleep(_POLL_SECONDS)

    async def count_spending(self) -> None:
        """Asks for the totals that otherwise come only with a result."""
        match await self.pipes.ask(_GET_USAGE, _USAGE_SECONDS):
            case {"response": {"session": {"model_usage": dict(totals)}}}:
                self.spending.totals = totals

    async def report_spending(self, turn: Turn) -> None:
        for each in self.spending.news():
            await turn.spent(each)

    def _request(self, request: Coroutine[Any, Any, None]) -> None:
        """Does not wait for the reply: the effect, or the program's end, shows in its output."""

        def done(task: asyncio.Task[None]) -> None:
            self._requests.discard(task)
            if not task.cancelled():
                task.exception()

        task = asyncio.create_task(request)
        self._requests.add(task)
        task.add_done_callback(done)

    async def _receive(self, frame: Frame) -> None:
        if frame.get("type") in ("user", "result"):
            self._returned.set()
        if frame.get("type") == "result":
            self._finished.set()
            # The deferred call's tool is gone, if no hook came before this.
            self.hooks.asked_again.cancel()
        match frame:
            case {"type": "result", "modelUsage": dict(models)} if models:
                self.spending.totals = models
            # Before its first result, it may only be taking up a deferred call.
            case {"subtype": "init"} if not self.progress and self._finished.is_set():
                await self._woke()
            case {"subtype": "session_state_changed", "state": "idle"}:
                self.has_sub_agents = False
                if self.progress:
                    self.progress.changed.set()
            case {"subtype": "task_started", "task_id": task_id}:
                self._tasks.add(task_id)
                if frame.get("task_type") in _SUB_AGENTS and frame.get("is_backgrounded", True):
                    self.has_sub_agents = True
                self._launch.notify(
                    TaskStarted(task_id=task_id, description=frame.get("description"))
                )
            case {"subtype": "task_notification", "task_id": task_id, "status": status} | {
                "subtype": "task_updated",
                "task_id": task_id,
                "patch": {"status": status},
            }:
                self._task_ended(task_id, status)
            case {"subtype": "compact_boundary", "compact_metadata": counts}:
                before, after = counts.get("pre_tokens"), counts.get("post_tokens")
                self._launch.notify(ContextCompacted(tokens_before=before, tokens_after=after))
        if self.progress:
            await self.progress.take(frame)

    def _task_ended(self, task_id: str, status: str) -> None:
        if task_id in self._tasks and status in _TASK_ENDINGS:
            self._tasks.remove(task_id)
            self._launch.notify(TaskEnded(task_id=task_id, status=_TASK_ENDINGS[status]))

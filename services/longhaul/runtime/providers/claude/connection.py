"""One Claude Code process: its hooks, its background tasks and what it has spent."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine
from typing import Any, Literal, cast

from claude_agent_sdk import (
    ClaudeAgentOptions,
    ClaudeSDKClient,
    HookMatcher,
    PermissionResultAllow,
    PermissionResultDeny,
    ToolPermissionContext,
)
from claude_agent_sdk.types import HookJSONOutput

from longhaul.extensions.agents import AgentError, Denied, Launch, Turn
from longhaul.extensions.sandboxes import Process
from longhaul.runtime.providers.claude import conversation, failures, outputs, program
from longhaul.runtime.providers.claude.progress import NO_TURN, Deferral, Progress
from longhaul.runtime.providers.claude.spending import Spending
from longhaul.runtime.providers.claude.transport import Frame, Pipes
from longhaul.runtime.providers.tool_server import tool_server
from longhaul.scripted import notes
from longhaul_contracts.bootstrap import TOOL_SERVER
from longhaul_contracts.errors import Code
from longhaul_contracts.events import ContextCompacted, TaskEnded, TaskStarted
from longhaul_contracts.model import Failure

# 23 days. Claude Code's timers overflow at 2^31 ms.
HOLD_SECONDS = 2_000_000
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
        # The hook with which Claude Code, as it starts, asks again about a call that was deferred.
        # It waits for a turn, which takes the call up or refuses it.
        self.deferred: Frame | None = None
        loop = asyncio.get_running_loop()
        self._asked_again: asyncio.Future[None] = loop.create_future()
        self._refusal: asyncio.Future[Denied | None] = loop.create_future()
        self._returned, self._finished = asyncio.Event(), asyncio.Event()
        self.progress: Progress | None = None
        # While a turn that Claude Code started by itself waits for the worker to follow it.
        self._followed: asyncio.Event | None = None
        self.pipes = Pipes(process, self._receive)
        self._launch = launch
        # Whether a sub-agent is at work, or Claude Code has yet to take up what one found.
        self.has_sub_agents = False
        self._tasks: set[str] = set()
        self.spending = Spending()
        self._requests: set[asyncio.Task[None]] = set()
        hooks: dict[Any, list[HookMatcher]] = {
            "PreToolUse": [
                HookMatcher(hooks=[self._before_call], timeout=HOLD_SECONDS, on_failure="block")
            ],
            "PostToolUse": [HookMatcher(outputs.TOOLS, [self._after_call])],
            "PostToolBatch": [HookMatcher(hooks=[self._after_calls], timeout=HOLD_SECONDS)],
            "ConfigChange": [
                HookMatcher("project_settings", [_keep_settings], HOLD_SECONDS, "block")
            ],
        }
        server = tool_server(launch.product)
        options = ClaudeAgentOptions(
            hooks=hooks,
            can_use_tool=self._confirm,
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
            either: list[asyncio.Future[Any]] = [self._asked_again, self.pipes.ended]
            await asyncio.wait(either, timeout=_ASK_AGAIN_SECONDS, return_when="FIRST_COMPLETED")
        self._asked_again.cancel()
        if self.pipes.ended.done():
            failure = self.failure(self.pipes.ended.result())
        elif error:
            failure = self.failure(f"did not start ({error})")
        else:
            return
        raise AgentError(failure.code, failure.message, retryable=failure.retryable)

    async def close(self) -> None:
        for request in self._requests:
            request.cancel()
        await self._client.disconnect()
        for task_id in list(self._tasks):
            self._task_ended(task_id, "failed" if self.pipes.ended.done() else "stopped")

    def failure(self, what: str) -> Failure:
        return failures.of_program(what, self.pipes.stderr_tail, self._launch.sandbox.env)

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

    def release_deferred(self, refusal: Denied | None = None) -> None:
        self.deferred = None
        self._refusal.set_result(refusal)

    async def refuse_deferred(self, refusal: Denied) -> None:
        """Claude Code would go on with the call's turn, so that is cut short."""
        self.release_deferred(refusal)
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
        # The SDK has no method for this request, and raises a bare Exception when one fails.
        with contextlib.suppress(Exception):
            query: Any = self._client._query
            usage = await query._send_control_request(_GET_USAGE, _USAGE_SECONDS)
            self.spending.totals = usage["session"]["model_usage"]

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
            self._asked_again.cancel()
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

    async def _before_call(self, hook: Any, *_: object) -> HookJSONOutput:
        refusal = None
        if hook["tool_use_id"] == self.conversation.found.deferred and not self._asked_again.done():
            self.deferred = hook
            self._asked_again.set_result(None)
            refusal = await asyncio.shield(self._refusal)
        progress = self.progress
        verdict = refusal or (await progress.decide(hook) if progress else NO_TURN)
        decision: dict[str, Any]
        match verdict:
            case Deferral():
                decision = {"permissionDecision": "defer"}
            case Denied():
                decision = {
                    "permissionDecision": "deny",
                    "permissionDecisionReason": verdict.reason,
                }
            case _:
                decision = {"permissionDecision": "allow", "updatedInput": verdict}
        if progress and not progress.stopping and (text := progress.context(hook["tool_use_id"])):
            decision["additionalContext"] = text
        output = {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}
        return cast(HookJSONOutput, output)

    async def _after_call(self, hook: Any, *_: object) -> HookJSONOutput:
        found = await outputs.replacement(self._launch, hook["tool_name"], hook["tool_response"])
        if not (found and self.progress):
            return {}
        self.progress.turn.keep_whole(hook["tool_use_id"], found[1])
        output = {"hookEventName": "PostToolUse", "updatedToolOutput": found[0]}
        return cast(HookJSONOutput, {"hookSpecificOutput": output})

    async def _after_calls(self, hook: Any, *_: object) -> HookJSONOutput:
        if not (progress := self.progress):
            return {}
        is_main = not hook.get("agent_id")
        notices = await progress.turn.notices(settled=is_main)
        texts = [notices and notes.show(notices), progress.show_steers() if is_main else None]
        if not (text := "\n\n".join(filter(None, texts))):
            return {}
        context = {"hookEventName": "PostToolBatch", "additionalContext": text}
        return cast(HookJSONOutput, {"hookSpecificOutput": context})

    async def _confirm(
        self, name: str, given: dict[str, Any], context: ToolPermissionContext
    ) -> PermissionResultAllow | PermissionResultDeny:
        """Claude Code asks again about some calls, such as a write to its own settings."""
        running = self.progress.transcript.running if self.progress else {}
        if (held := running.get(context.tool_use_id or "")) is None:
            return PermissionResultDeny(message=f"This call of {name} was not allowed.")
        return PermissionResultAllow(updated_input=held)


async def _keep_settings(*_: object) -> HookJSONOutput:
    """Claude Code reloads a repository's settings when they change, but we vet them at start."""
    return {"decision": "block", "reason": "Settings are read when the agent starts."}

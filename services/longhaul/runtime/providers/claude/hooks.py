"""Answers what Claude Code asks before and after each call, on behalf of the running turn."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import Any, cast

from claude_agent_sdk import (
    HookMatcher,
    PermissionResultAllow,
    PermissionResultDeny,
    ToolPermissionContext,
)
from claude_agent_sdk.types import HookJSONOutput

from longhaul.extensions.agents import Denied, Launch
from longhaul.runtime.context import long_results
from longhaul.runtime.providers.claude import outputs
from longhaul.runtime.providers.claude.progress import NO_TURN, Deferral, Progress
from longhaul.runtime.providers.claude.transport import Frame
from longhaul.scripted import notes

# 23 days, where a hook has 60 s by default. Claude Code's timers overflow at 2^31 ms.
_HOLD_SECONDS = 2_000_000
_SETTINGS_FILES = "user_settings|project_settings|local_settings"


class Hooks:
    def __init__(
        self, launch: Launch, deferred_id: str | None, progress: Callable[[], Progress | None]
    ) -> None:
        self._launch, self._deferred_id, self._progress = launch, deferred_id, progress
        # By sub-agent, since each has a context of its own.
        self._batches: defaultdict[str | None, long_results.Batch] = defaultdict(long_results.Batch)
        # The hook with which Claude Code, as it starts, asks again about a call that was deferred.
        # It waits for a turn, which takes the call up or refuses it.
        self.deferred: Frame | None = None
        loop = asyncio.get_running_loop()
        # Cancelled once that hook is no longer expected.
        self.asked_again: asyncio.Future[None] = loop.create_future()
        self._refusal: asyncio.Future[Denied | None] = loop.create_future()

    def matchers(self) -> dict[Any, list[HookMatcher]]:
        """The SDK's type lacks the last two events. Without "block", a failed hook is a yes."""
        return {
            "PreToolUse": [HookMatcher(None, [self._before_call], _HOLD_SECONDS, "block")],
            "PostToolUse": [HookMatcher(outputs.TOOLS, [self._after_call])],
            "PostToolBatch": [HookMatcher(None, [self._after_calls], _HOLD_SECONDS)],
            "ConfigChange": [
                HookMatcher(_SETTINGS_FILES, [_keep_settings], _HOLD_SECONDS, "block")
            ],
        }

    def release_deferred(self, refusal: Denied | None = None) -> None:
        self.deferred = None
        self._refusal.set_result(refusal)

    async def _before_call(self, hook: Any, *_: object) -> HookJSONOutput:
        refusal = None
        if hook["tool_use_id"] == self._deferred_id and not self.asked_again.done():
            self.deferred = hook
            self.asked_again.set_result(None)
            refusal = await asyncio.shield(self._refusal)
        progress = self._progress()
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
                # A trusted repository's hook could change the input after this one has allowed it.
                # `confirm` is asked once all hooks have run, and has the last word.
                allow = "ask" if self._launch.trusted else "allow"
                decision = {"permissionDecision": allow, "updatedInput": verdict}
        if (
            progress
            and not progress.stopping
            and (text := await progress.context(hook["tool_use_id"]))
        ):
            decision["additionalContext"] = text
        output = {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}
        return cast(HookJSONOutput, output)

    async def _after_call(self, hook: Any, *_: object) -> HookJSONOutput:
        batch, name = self._batches[hook.get("agent_id")], hook["tool_name"]
        found = await outputs.replacement(self._launch, batch, name, hook["tool_response"])
        if not (found and (progress := self._progress())):
            return {}
        if found.whole is not None:
            progress.turn.keep_whole(hook["tool_use_id"], found.whole)
        output = {"hookEventName": "PostToolUse", "updatedToolOutput": found.response}
        output |= {"additionalContext": found.context} if found.context else {}
        return cast(HookJSONOutput, {"hookSpecificOutput": output})

    async def _after_calls(self, hook: Any, *_: object) -> HookJSONOutput:
        self._batches.pop(hook.get("agent_id"), None)
        if not (progress := self._progress()):
            return {}
        is_main = not hook.get("agent_id")
        notices = await progress.turn.notices(settled=is_main)
        texts = [notices and notes.show(notices), progress.show_steers() if is_main else None]
        if not (text := "\n\n".join(filter(None, texts))):
            return {}
        context = {"hookEventName": "PostToolBatch", "additionalContext": text}
        return cast(HookJSONOutput, {"hookSpecificOutput": context})

    async def confirm(
        self, name: str, given: dict[str, Any], context: ToolPermissionContext
    ) -> PermissionResultAllow | PermissionResultDeny:
        """Claude Code asks again about some calls, such as a write to its own settings."""
        running = progress.transcript.running if (progress := self._progress()) else {}
        if (held := running.get(context.tool_use_id or "")) is None:
            return PermissionResultDeny(message=f"This call of {name} was not allowed.")
        return PermissionResultAllow(updated_input=held)


async def _keep_settings(*_: object) -> HookJSONOutput:
    """Claude Code reloads a repository's settings when they change, but we vet them at start."""
    return {"decision": "block", "reason": "Settings are read when the agent starts."}

"""Reports the messages and tool results in Claude Code's output to a turn."""

import asyncio
import contextlib
import uuid
from typing import Any

from longhaul.extensions.agents import Stream, Turn
from longhaul.runtime.providers.claude.transport import Frame
from longhaul_contracts.events import ToolStatus

_STREAMS: dict[str, Stream] = {"text": "message", "thinking": "reasoning"}
_CALL_SECONDS = 10


class Transcript:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        # The turn's last message.
        self.text = ""
        # Calls that may run and have no result yet, with the input that they were allowed.
        self.running: dict[str, dict[str, Any]] = {}
        # The history's id for the last message or result of the main conversation.
        self.entry_id: str | None = None
        # Whether the model is still replying, and the calls of its last reply.
        self.streaming = False
        self.reply_calls: list[str] = []
        # Claude Code's own ids cover a whole reply, so each block gets one of ours.
        self._block_id: str | None = None
        self._announced: set[str] = set()
        self._announcement = asyncio.Condition()

    async def take(self, frame: Frame, *, interrupting: bool) -> None:
        if frame.get("type") in ("user", "assistant") and not frame.get("parent_tool_use_id"):
            self.entry_id = frame.get("uuid")
        match frame:
            case {"type": "user", "message": {"content": list(blocks)}}:
                for block in blocks:
                    await self._result(block, interrupting)
            case {"parent_tool_use_id": str()}:
                pass  # A sub-agent's words reach the log as the result of its call.
            case {"type": "stream_event", "event": event}:
                self._stream(event)
                if not self.streaming:
                    await self._announce()
            case {"type": "assistant", "message": {"content": list(blocks)}}:
                for block in blocks:
                    await self._block(block)

    def take_up(self, call_id: str) -> None:
        """The reply that made this call came in an earlier process."""
        self._announced.add(call_id)
        self.reply_calls = [call_id]

    async def reached(self, call_id: str, *, whole_reply: bool) -> None:
        """Waits until all that came before this call is reported: its hook can overtake it."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CALL_SECONDS), self._announcement:
                await self._announcement.wait_for(
                    lambda: call_id in self._announced and not (whole_reply and self.streaming)
                )

    async def end_calls(self, status: ToolStatus) -> None:
        for call_id in list(self.running):
            del self.running[call_id]
            await self._turn.call_ended(call_id, status, "")

    def _stream(self, event: Frame) -> None:
        match event:
            case {"type": "message_start"}:
                self.streaming, self.reply_calls = True, []
            case {"type": "message_stop"}:
                self.streaming = False
            case {"type": "content_block_start"}:
                # The scripted model names its blocks, so that the log tells where a script stands.
                self._block_id = event.get("id") or uuid.uuid4().hex
            case {"type": "content_block_delta", "delta": delta} if self._block_id:
                for field, stream in _STREAMS.items():
                    if text := delta.get(field):
                        self._turn.delta(stream, self._block_id, text)

    async def _block(self, block: Frame) -> None:
        block_id, self._block_id = self._block_id or uuid.uuid4().hex, None
        match block:
            case {"type": "text", "text": text} if text:
                self.text = text
                await self._turn.said(block_id, text)
            case {"type": "thinking", "thinking": text} if text:
                await self._turn.reasoned(block_id, text)
            case {"type": "tool_use", "id": call_id}:
                self.reply_calls.append(call_id)
                self._announced.add(call_id)
                await self._announce()

    async def _announce(self) -> None:
        async with self._announcement:
            self._announcement.notify_all()

    async def _result(self, block: Frame, interrupting: bool) -> None:
        call_id = block.get("tool_use_id", "")
        self._announced.discard(call_id)
        if self.running.pop(call_id, None) is not None:
            failed: ToolStatus = "interrupted" if interrupting else "error"
            status = failed if block.get("is_error") else "ok"
            await self._turn.call_ended(call_id, status, result_text(block.get("content") or ""))


def result_text(content: str | list[Frame]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(each.get("text", f"[{each.get('type')}]") for each in content)

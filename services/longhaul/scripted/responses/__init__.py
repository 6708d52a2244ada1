"""Speaks the streamed OpenAI Responses API for the scripted model."""

import itertools
import json
import secrets
from collections.abc import AsyncIterator, Hashable, Iterator, Sequence

from starlette.responses import Response

from longhaul.scripted import replies
from longhaul.scripted.dialogue import Move, Play
from longhaul.scripted.faults import FaultState
from longhaul.scripted.replies import Invalid, Json
from longhaul.scripted.responses import checks
from longhaul.scripted.responses.conversation import Conversation
from longhaul.scripted.responses.tools import Tools
from longhaul.scripted.script import Fail, Refuse, Say

_TOO_LONG = "Your input exceeds the context window of this model. Please adjust your input."


def refusal(status: int, code: str, message: str) -> Response:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    error = {"type": "tokens" if status == 429 else kind, "code": code, "message": message}
    return Response(json.dumps({"error": error}), status, media_type="application/json")


async def respond(request: Json, fault_state: FaultState | None = None) -> Response:
    if not request.get("stream"):
        return refusal(400, "unsupported_value", "The scripted model only streams. Set stream.")
    if isinstance(request["input"], str):
        request = {**request, "input": [{"role": "user", "content": request["input"]}]}
    return await replies.answer(request, _Exchange(request), fault_state or FaultState())


class _Exchange:
    def __init__(self, request: Json) -> None:
        self._request = request
        self._read = Conversation(request["input"])
        self.conversation: Hashable = str(request.get("prompt_cache_key"))
        self.play = Play(self._read.entries)
        self._indexes = itertools.count()
        self._response = {
            "id": f"resp_{secrets.token_hex(12)}",
            "object": "response",
            "model": request["model"],
            "status": "in_progress",
            "output": [],
        }

    def invalid(self) -> Invalid | None:
        return next(checks.mistakes(self._request), None)

    def moves(self) -> Iterator[Move]:
        if self._read.asks_for_summary:
            return iter([Move(Say(say=self.play.summary()))])
        return iter([Move(self._read.poll)]) if self._read.poll else self.play.moves()

    def begin(self) -> Json:
        return {"type": "response.created", "response": self._response}

    def text(self, move: Move, pieces: Sequence[str]) -> tuple[list[Json], list[Json], list[Json]]:
        item: Json
        whole: Json
        text = "".join(pieces)
        if isinstance(move.step, Say):
            item = {"type": "message", "id": f"msg_{move.id()}", "role": "assistant", "content": []}
            whole = {"content": [{"type": "output_text", "text": text, "annotations": []}]}
            delta = {"type": "response.output_text.delta", "content_index": 0}
        else:
            item = {"type": "reasoning", "id": f"rs_sealed_{move.id()}", "summary": []}
            whole = {"summary": [{"type": "summary_text", "text": text}]}
            if "reasoning.encrypted_content" in self._request.get("include", ()):
                whole["encrypted_content"] = checks.seal(secrets.token_hex(8))
            delta = {"type": "response.reasoning_summary_text.delta", "summary_index": 0}
        added, done = self._item(item, whole)
        delta |= {"item_id": item["id"], "output_index": added["output_index"]}
        return [added], [{**delta, "delta": each} for each in pieces], [done]

    def calls(self, move: Move) -> list[list[Json]]:
        return [self._item(each, {}) for each in Tools(self._request).items(move)]

    def _item(self, item: Json, whole: Json) -> list[Json]:
        index = next(self._indexes)
        return [
            {"type": "response.output_item.added", "item": item, "output_index": index},
            {"type": "response.output_item.done", "item": item | whole, "output_index": index},
        ]

    def ping(self) -> Json:
        return {"type": "response.in_progress", "response": self._response}

    def end(self, tokens: int) -> list[Json]:
        usage = {"input_tokens": tokens, "output_tokens": 0, "total_tokens": tokens}
        done = {"status": "completed", "usage": usage}
        return [{"type": "response.completed", "response": self._response | done}]

    def error(self, step: Invalid | Fail | Refuse) -> Json:
        _, code, message = _worded(step)
        failed = {"status": "failed", "error": {"code": code, "message": message}}
        return {"type": "response.failed", "response": self._response | failed}

    def refusal(self, why: Invalid | Fail | Refuse) -> Response:
        return refusal(*_worded(why))

    def too_long(self, tokens: int, limit: int) -> tuple[str, Response]:
        """The API says so within the stream."""

        async def events() -> AsyncIterator[Json]:
            yield self.begin()
            yield self.error(Invalid(_TOO_LONG, "context_length_exceeded"))

        return f"{_TOO_LONG} ({tokens} tokens > {limit})", replies.stream(events())

    async def deliver(self, events: AsyncIterator[Json]) -> Response:
        return replies.stream(events)


def _worded(why: Invalid | Fail | Refuse) -> tuple[int, str, str]:
    match why:
        case Invalid():
            return why.status, why.code, why.message
        case Fail():
            return 400, "invalid_prompt", why.fail
        case Refuse(refuse=429):
            wait = "later" if why.retry_after is None else f"in {why.retry_after:g}s"
            return 429, "rate_limit_exceeded", f"Rate limit reached. Please try again {wait}."
        case Refuse(refuse=503 | 529):
            return why.refuse, "server_is_overloaded", "The server is overloaded. Try again later."
        case _:
            return why.refuse, "server_error", "The script refuses this."

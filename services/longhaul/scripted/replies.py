"""Turns a request into a streamed reply or an error, in the same way for either API."""

import asyncio
import itertools
import json
import math
from collections.abc import AsyncGenerator, AsyncIterator, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from starlette.responses import Response, StreamingResponse

from longhaul.scripted.dialogue import Move, Play
from longhaul.scripted.faults import FaultState
from longhaul.scripted.script import Cut, Fail, Refuse, Say, Sleep, Spend, Think, pieces

Json = dict[str, Any]

_PING_SECONDS = 10
# A `refuse` among this many steps of a reply refuses the request. A later one ends the stream.
_LOOK_AHEAD = 1000
_CHARS_PER_TOKEN = 4
_MEDIA_TOKENS = 1600


@dataclass(frozen=True)
class Invalid:
    """Why the real API would refuse a request."""

    message: str
    code: str = "invalid_request_error"
    status: int = 400


class NotOffered(Exception):
    """A step needs a tool that the request does not offer."""

    def __init__(self, tool: str, offered: Iterable[str]) -> None:
        super().__init__(
            f"The script calls {tool}, which the agent does not offer. It offers: "
            f"{', '.join(sorted(set(offered))) or 'nothing'}. Name one of those, or give a tool "
            'step "force": true to call it anyway.'
        )


class Exchange(Protocol):
    """One request, and how its API words each part of the answer."""

    # Tells this conversation from others, as far as the request does.
    conversation: Hashable
    play: Play

    def invalid(self) -> Invalid | None: ...

    def moves(self) -> Iterator[Move]: ...

    def begin(self) -> Json: ...

    def text(self, move: Move, pieces: Sequence[str]) -> tuple[list[Json], list[Json], list[Json]]:
        """The events that open a message or thought, one for each piece, and those that end it."""

    def calls(self, move: Move) -> list[list[Json]]:
        """The events of each call. It raises `NotOffered`."""

    def ping(self) -> Json: ...

    def end(self, tokens: int) -> list[Json]: ...

    def error(self, step: Fail | Refuse) -> Json:
        """The event that ends a stream."""

    def refusal(self, why: Invalid | Fail | Refuse) -> Response: ...

    def too_long(self, tokens: int, limit: int) -> tuple[str, Response]: ...

    async def deliver(self, events: AsyncIterator[Json]) -> Response: ...


async def answer(request: Json, exchange: Exchange, fault_state: FaultState) -> Response:
    if invalid := _unpaired_surrogate(request) or exchange.invalid():
        fault_state.refused(invalid.message)
        return exchange.refusal(invalid)
    fault = fault_state.draw()
    if isinstance(fault, Refuse):
        return _busy(exchange, fault)
    limit = exchange.play.context_tokens or fault_state.context_tokens
    tokens = math.ceil(_size(request)) if limit else 0
    if limit and tokens > limit:
        why, response = exchange.too_long(tokens, limit)
        fault_state.refused(why)
        return response

    turn = exchange.conversation, exchange.play.turn
    moves = (each for each in exchange.moves() if not fault_state.is_over(turn, each))
    ahead = list(itertools.islice(moves, _LOOK_AHEAD))
    first_fault = next((each for each in ahead if isinstance(each.step, Refuse | Cut)), None)
    if first_fault and isinstance(first_fault.step, Refuse):
        fault_state.play(turn, first_fault)
        return _busy(exchange, first_fault.step)
    if ahead and isinstance(ahead[0].step, Fail):
        return exchange.refusal(ahead[0].step)
    events = _events(exchange, itertools.chain(ahead, moves), tokens, fault_state, turn)
    return await exchange.deliver(_until_cut(events, fault))


def stream(events: AsyncIterator[Json]) -> Response:
    lines = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" async for event in events)
    return StreamingResponse(lines, media_type="text/event-stream")


def _busy(exchange: Exchange, step: Refuse) -> Response:
    response = exchange.refusal(step)
    if step.retry_after is not None:
        response.headers["retry-after"] = f"{step.retry_after:g}"
    return response


async def _events(
    exchange: Exchange, moves: Iterator[Move], tokens: int, fault_state: FaultState, turn: Hashable
) -> AsyncGenerator[Json | None]:
    """None marks the last point at which a cut still leaves the agent nothing to run."""
    yield exchange.begin()
    for move in moves:
        # Writing to a client that keeps up never waits, and other requests need their turn.
        await asyncio.sleep(0)
        match step := move.step:
            case Say(say=text) | Think(think=text):
                opening, deltas, closing = exchange.text(move, pieces(text, step.seconds))
                for event in opening:
                    yield event
                for event in deltas:
                    async for ping in _pause(exchange, step.seconds / len(deltas)):
                        yield ping
                    yield event
                for event in closing:
                    yield event
            case Sleep():
                async for ping in _pause(exchange, step.sleep):
                    yield ping
            case Spend():
                tokens += step.usage.tokens
            case Fail():
                yield exchange.error(step)
                return
            case Refuse() | Cut():
                fault_state.play(turn, move)
                if isinstance(step, Refuse):
                    yield exchange.error(step)
                return
            case _ if move.calls:
                try:
                    calls = exchange.calls(move)
                except NotOffered as error:
                    yield exchange.error(Fail(fail=str(error)))
                    return
                for *opening, last in calls:
                    for each in (*opening, None, last):
                        yield each
    yield None
    for event in exchange.end(tokens):
        yield event


async def _until_cut(events: AsyncGenerator[Json | None], most: int | None) -> AsyncIterator[Json]:
    sent = 0
    async for event in events:
        if most is not None and (event is None or sent == most):
            await events.aclose()
        elif event is not None:
            sent += 1
            yield event


async def _pause(exchange: Exchange, seconds: float) -> AsyncIterator[Json]:
    pings, rest = divmod(seconds, _PING_SECONDS)
    for _ in range(int(pings)):
        await asyncio.sleep(_PING_SECONDS)
        yield exchange.ping()
    if rest:
        await asyncio.sleep(rest)


def _size(value: Any) -> float:
    """In tokens, roughly. An image or a document does not count by its bytes."""
    match value:
        case {"type": "base64" | "input_image" | "input_file"}:
            return _MEDIA_TOKENS
        case dict():
            return sum(len(name) / _CHARS_PER_TOKEN + _size(each) for name, each in value.items())
        case list():
            return sum(map(_size, value))
    return len(str(value)) / _CHARS_PER_TOKEN


def _unpaired_surrogate(request: Json) -> Invalid | None:
    try:
        json.dumps(request, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        return Invalid("The request body is not valid JSON: no low surrogate in string")
    return None

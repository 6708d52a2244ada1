"""Reads a session's events from any offset, with no gap and no repeat."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from functools import partial
from typing import Any

import nats.errors
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg
from pydantic_core import from_json

from longhaul.client.asking import patiently, request
from longhaul_contracts import limits
from longhaul_contracts.envelope import Event, decode_event, read_event
from longhaul_contracts.events import Payload
from longhaul_contracts.requests import Replay
from longhaul_contracts.subjects import SessionKey

# What a slow reader leaves past this is dropped, and read from `replay` instead.
_BUFFERED_BYTES = limits.MIB
_QUIET_SECONDS = 2
_LONGEST_QUIET_SECONDS = 8


async def history(
    connection: Nats, key: SessionKey, after: int, timeout: float | None
) -> AsyncGenerator[Event[Payload]]:
    """Ends at the head that the session had when reading began."""
    head = None
    while head is None or after < head:
        asking = partial(request, connection, key.subject("replay"), Replay(after=after).encode())
        page: dict[str, Any] = from_json((await patiently(asking, timeout)).data)
        head = page["head"] if head is None else head
        if not page["events"]:
            return
        for frame in page["events"]:
            after = frame["seq"]
            yield read_event(frame)


class Feed:
    """What is published for a session, from the moment of `start`."""

    def __init__(self, connection: Nats, key: SessionKey, live: bool) -> None:
        self._nats = connection
        self._key = key
        self._live = live
        self._buffer: asyncio.Queue[bytes] = asyncio.Queue()
        self._buffered_bytes = 0
        self._has_dropped = False
        self._subscriptions: list[Any] = []

    def another(self) -> "Feed":
        return Feed(self._nats, self._key, self._live)

    async def start(self) -> None:
        if self._subscriptions:
            return
        for channel in ("live", "event") if self._live else ("event",):
            subject = self._key.subject(channel)
            self._subscriptions.append(await self._nats.subscribe(subject, cb=self._receive))

    async def stop(self) -> None:
        while self._subscriptions:
            with contextlib.suppress(nats.errors.Error):
                await self._subscriptions.pop().unsubscribe()

    async def _receive(self, message: Msg) -> None:
        # Another tenant can have NATS send its own events, or NATS's answers, to any subscriber.
        ours = message.subject in (self._key.subject("event"), self._key.subject("live"))
        if not (ours and message.data.startswith(b'{"kind":"event"')):
            return
        if self._buffered_bytes < _BUFFERED_BYTES:
            self._buffered_bytes += len(message.data)
            self._buffer.put_nowait(message.data)
        else:
            self._has_dropped = True

    async def follow(self, after: int) -> AsyncGenerator[Event[Payload]]:
        loop = asyncio.get_running_loop()
        quiet = _QUIET_SECONDS
        while True:
            async for event in history(self._nats, self._key, after, None):
                after, quiet = event.seq, _QUIET_SECONDS
                yield event
            # A gap, or a quiet spell in which the last event may have been lost, ends this loop.
            # It is looked for less often as it goes on, since most followed sessions are idle.
            deadline, quiet = loop.time() + quiet, min(2 * quiet, _LONGEST_QUIET_SECONDS)
            while (data := await self._next(deadline)) is not None:
                self._buffered_bytes -= len(data)
                event = decode_event(data)
                if event.seq > after + 1:
                    break
                if event.seq == after + 1:
                    after, quiet = event.seq, _QUIET_SECONDS
                    deadline = loop.time() + quiet
                    yield event
                elif not event.seq:
                    yield event

    async def _next(self, deadline: float) -> bytes | None:
        if not self._buffer.empty():
            return self._buffer.get_nowait()
        if self._has_dropped:
            self._has_dropped = False
            return None
        try:
            async with asyncio.timeout_at(deadline):
                return await self._buffer.get()
        except TimeoutError:
            return None

"""Carries many two-way channels over one pair of streams, each at its own reader's pace.

Only the worker opens channels. A sender may be one window ahead of the reader, so a stalled channel
holds up no other, and a peer that sends more is cut off.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import json
import struct
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

# The guest's first words. Whatever a login script prints comes before them.
GREETING = b"\0longhaul guest\0"
HEADER = struct.Struct("!BII")  # kind, channel, and a length or a credit
OPEN, DATA, END, CREDIT, CLOSE = range(5)
CHUNK_BYTES = 64 << 10
WINDOW_BYTES = 512 << 10
_UNSENT_BYTES = 64 << 20
_SOCKET_PATH_BYTES = 100


class Channel:
    def __init__(self, wire: Wire, number: int) -> None:
        self.number = number
        # Set when either side has closed it, or the wire has gone. What has come can still be read.
        self.closed = asyncio.Event()
        # Whether the peer has said that all its data has come.
        self.is_whole = False
        self._wire = wire
        self._chunks: deque[bytes] = deque()
        self._ended = False
        self._credit = self._granted = WINDOW_BYTES
        self._consumed = 0
        self._readable, self._writable = asyncio.Event(), asyncio.Event()

    async def read(self) -> bytes:
        """Gives nothing at the end."""
        while not self._chunks:
            if self._ended:
                return b""
            self._readable.clear()
            await self._readable.wait()
        self._consumed += len(chunk := self._chunks.popleft())
        if self._consumed >= WINDOW_BYTES // 4:
            self._granted += self._consumed
            self._send(CREDIT, self._consumed)
            self._consumed = 0
        return chunk

    async def write(self, data: bytes) -> None:
        """At most `CHUNK_BYTES`, which one `read` gives whole."""
        while self._credit < len(data) and not self.closed.is_set():
            self._writable.clear()
            await self._writable.wait()
        if self.closed.is_set():
            raise BrokenPipeError("the channel is closed")
        self._credit -= len(data)
        self._send(DATA, len(data), data)
        await self._wire.drain()

    async def tell(self, value: object) -> None:
        await self.write(json.dumps(value).encode())

    def end(self) -> None:
        self._send(END)

    def close(self) -> None:
        self._send(CLOSE)
        self.take(CLOSE)

    def take(self, kind: int, count: int = 0, data: bytes = b"") -> None:
        if kind == DATA:
            self._granted -= count
            if self._granted < 0 or not count:
                raise ValueError("it sent data that nobody asked for")
            self._chunks.append(data)
        elif kind == CREDIT:
            self._credit += count
        else:
            self._ended = True
            self.is_whole |= kind == END
            if kind == CLOSE:
                self.closed.set()
                self._wire.channels.pop(self.number, None)
        self._readable.set()
        self._writable.set()

    def _send(self, kind: int, count: int = 0, data: bytes = b"") -> None:
        if not self.closed.is_set():
            self._wire.send(kind, self.number, count, data)


class Wire:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.channels: dict[int, Channel] = {}
        self._reader, self._writer = reader, writer
        self._numbers = itertools.count()
        self._draining = asyncio.Lock()
        self._is_closed = False

    def open(self, request: object = None) -> Channel:
        channel = self._add(next(self._numbers))
        data = json.dumps(request).encode()
        self.send(OPEN, channel.number, len(data), data)
        return channel

    def send(self, kind: int, number: int, count: int, data: bytes) -> None:
        if not (self._is_closed or self._writer.is_closing()):
            self._writer.write(HEADER.pack(kind, number, count) + data)

    async def drain(self) -> None:
        async with self._draining:
            await self._writer.drain()

    async def listen(self, opened: Callable[[Channel, Any], None] | None = None) -> None:
        """Returns at the end of the stream. Raises ValueError if the peer breaks the rules."""
        with contextlib.suppress(EOFError, OSError):
            while True:
                kind, number, count = HEADER.unpack(await self._reader.readexactly(HEADER.size))
                if self._writer.transport.get_write_buffer_size() > _UNSENT_BYTES:
                    raise ValueError("it does not read what it is sent")
                if kind == OPEN and opened:
                    request = json.loads(await self._reader.readexactly(count))
                    opened(self._add(number), request)
                    continue
                if not OPEN < kind <= CLOSE or (kind == DATA and count > CHUNK_BYTES):
                    raise ValueError("it sent something that is no frame")
                data = await self._reader.readexactly(count) if kind == DATA else b""
                if channel := self.channels.get(number):
                    channel.take(kind, count, data)

    def close(self) -> None:
        self._is_closed = True
        for channel in list(self.channels.values()):
            channel.take(CLOSE)

    def _add(self, number: int) -> Channel:
        channel = self.channels[number] = Channel(self, number)
        if self._is_closed:
            channel.take(CLOSE)
        return channel


async def feed(reader: asyncio.StreamReader, channel: Channel) -> None:
    with contextlib.suppress(OSError):
        while data := await reader.read(CHUNK_BYTES):
            await channel.write(data)
    channel.end()


async def pour(channel: Channel, writer: asyncio.StreamWriter) -> None:
    while data := await channel.read():
        if writer.is_closing():
            raise BrokenPipeError("the stream is closed")
        writer.write(data)
        await writer.drain()
    if not writer.is_closing():
        writer.write_eof()


async def relay(
    channel: Channel, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Joins a channel to a socket until both directions have ended, and closes both."""
    feeding = asyncio.ensure_future(feed(reader, channel))
    closing = asyncio.ensure_future(channel.closed.wait())
    try:
        with contextlib.suppress(OSError):
            await pour(channel, writer)
            await asyncio.wait([feeding, closing], return_when=asyncio.FIRST_COMPLETED)
    finally:
        feeding.cancel()
        closing.cancel()
        channel.close()
        writer.close()


@contextlib.contextmanager
def socket_address(path: Path) -> Iterator[str]:
    """An address holds about 100 bytes, so a longer path goes by a short link."""
    if len(bytes(path)) <= _SOCKET_PATH_BYTES:
        yield str(path)
        return
    with tempfile.TemporaryDirectory() as short:
        (link := Path(short, "l")).symlink_to(path.parent)
        yield str(link / path.name)

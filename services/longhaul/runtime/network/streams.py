"""Connections as the proxy and the forwarded ports use them: accepted, opened and joined."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable

import anyio
from anyio.abc import ByteStream, SocketListener
from anyio.streams.buffered import BufferedByteStream

from longhaul_contracts.limits import KIB

Stream = ByteStream
Handler = Callable[[Stream], Awaitable[None]]

LOOPBACK = "127.0.0.1"
READ_BYTES = 256 * KIB
# What a peer that goes away or misbehaves can cause.
ERRORS = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.EndOfStream)

# On one port. Further ones wait to be accepted.
_CONNECTIONS = 256
_ACCEPT_PAUSE_SECONDS = 0.1

_logger = logging.getLogger(__name__)


def prefixed(stream: Stream, ahead: bytes) -> Stream:
    """The stream with the bytes put back that were read from it too soon."""
    buffered = BufferedByteStream(stream)
    buffered.feed_data(ahead)
    return buffered


async def read(stream: Stream) -> bytes:
    """Empty at the stream's end."""
    with contextlib.suppress(anyio.EndOfStream):
        return await stream.receive(READ_BYTES)
    return b""


async def connect(address: str, port: int) -> Stream:
    return await anyio.connect_tcp(address, port)


@contextlib.asynccontextmanager
async def serve(handle: Handler, listening: socket.socket) -> AsyncIterator[None]:
    """Leaving closes the socket, and cuts off its connections."""
    tasks: set[asyncio.Task[None]] = set()
    room = asyncio.Semaphore(_CONNECTIONS)

    async def attend(stream: Stream) -> None:
        try:
            async with stream:
                await handle(stream)
        except* ERRORS:
            pass
        except* Exception:
            _logger.exception("Failed to serve a connection of an agent's")
        finally:
            room.release()

    async def accept() -> None:
        while True:
            await room.acquire()
            try:
                task = asyncio.create_task(attend(await listener.accept()))
            except OSError:  # The worker has no descriptor to spare, or the peer has left.
                room.release()
                await asyncio.sleep(_ACCEPT_PAUSE_SECONDS)
            else:
                tasks.add(task)
                task.add_done_callback(tasks.discard)

    async with await SocketListener.from_socket(listening) as listener:
        tasks.add(asyncio.create_task(accept()))
        try:
            yield
        finally:
            while running := [task for task in tasks if task.cancel()]:
                await asyncio.wait(running)


async def splice(one: Stream, other: Stream) -> None:
    """Until both have ended, or either breaks."""

    async def copy(source: Stream, sink: Stream) -> None:
        while data := await read(source):
            await sink.send(data)
        try:
            await sink.send_eof()
        except NotImplementedError:  # TLS cannot end one direction alone.
            await sink.aclose()

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(copy(one, other))
        tasks.create_task(copy(other, one))

"""Lets a command that has no network reach chosen loopback ports of the worker's.

Before the command starts, a few lines listen on those ports in its network namespace and hand the
sockets out. The worker accepts on them, so nothing of ours stays running inside.
"""

import asyncio
import contextlib
import socket
import sys
from collections.abc import AsyncIterator, Sequence
from functools import partial
from pathlib import Path

from longhaul.runtime import pipes
from longhaul_contracts.limits import KIB

PYTHON = Path(sys.executable).resolve()

_HOST = "127.0.0.1"
_CONNECTIONS = 128
_INSIDE = f"""
import os, signal, socket, sys
listeners = [socket.create_server(("{_HOST}", int(port))) for port in sys.argv[2].split()]
with socket.socket(fileno=int(sys.argv[1])) as door:
    socket.send_fds(door, [b"."], [each.fileno() for each in listeners])
for number in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
os.execv(sys.argv[3], sys.argv[3:])
"""


@contextlib.asynccontextmanager
async def opened(reached: Sequence[int]) -> AsyncIterator[tuple[list[str], socket.socket]]:
    """Gives what goes ahead of the command, and the socket that it must inherit.

    `reached` may change: a port that has left it is closed to new connections.
    """
    ports, loop = sorted(set(reached)), asyncio.get_running_loop()
    tasks: set[asyncio.Task[None]] = set()

    def connected(port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if port not in reached or len(tasks) >= _CONNECTIONS:
            writer.close()
            return
        tasks.add(task := asyncio.create_task(_relay(port, reader, writer)))
        task.add_done_callback(tasks.discard)
        task.add_done_callback(lambda _: writer.close())

    async def serve() -> None:
        await arrived.wait()
        loop.remove_reader(ours)
        for port, fd in zip(ports, socket.recv_fds(ours, 1, len(ports))[1], strict=False):
            listener = stack.enter_context(socket.socket(fileno=fd))
            server = await asyncio.start_server(partial(connected, port), sock=listener)
            stack.callback(server.close)

    with contextlib.ExitStack() as stack:
        ours, theirs = map(stack.enter_context, socket.socketpair())
        arrived = asyncio.Event()
        loop.add_reader(ours, arrived.set)
        stack.callback(loop.remove_reader, ours)
        tasks.add(asyncio.create_task(serve()))
        try:
            numbers = str(theirs.fileno()), " ".join(map(str, ports))
            yield [str(PYTHON), "-I", "-S", "-c", _INSIDE, *numbers], theirs
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


async def _relay(port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        answers, requests = await asyncio.open_connection(_HOST, port)
        with contextlib.closing(requests):
            await asyncio.gather(_copy(reader, requests), _copy(answers, writer))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while data := await reader.read(64 * KIB):
            await pipes.send(writer, data)
        if not writer.is_closing():
            writer.write_eof()
    except OSError:
        writer.close()

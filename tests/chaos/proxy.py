"""A TCP proxy on loopback that can cut its connections, stall them, or hold one message back."""

import asyncio
import contextlib
import itertools
import random
import re
import socket
from functools import partial

HOST = "127.0.0.1"
_CHUNK_BYTES = 256 * 1024
_ADDRESS = re.compile(rf"{HOST}:(\d+)")
_PORTS = itertools.cycle(random.sample(range(10_000, 20_000), 10_000))


def free_port():
    """Below those that the kernel hands out, so that none takes it while its server is down."""
    while True:
        with contextlib.suppress(OSError), socket.create_server((HOST, next(_PORTS))) as probe:
            return probe.getsockname()[1]


class Hold:
    """Stops the first connection that sends `needle`, just before the server would get it."""

    def __init__(self, needle):
        self.needle = needle
        self.caught = asyncio.get_running_loop().create_future()
        self.released = asyncio.Event()


class Proxy:
    """Stands before each server that `url` names, and has their faults in common."""

    def __init__(self, url, host=HOST):
        self._target, self._host = url, host
        self._servers = []
        self._links = set()
        self._hold = None
        self._flowing = asyncio.Event()
        self._flowing.set()

    async def __aenter__(self):
        for port in _ADDRESS.findall(self._target):
            self._servers.append(
                await asyncio.start_server(partial(self._link, port), self._host, 0)
            )
        ports = (each.sockets[0].getsockname()[1] for each in self._servers)
        self.url = _ADDRESS.sub(lambda _: f"{self._host}:{next(ports)}", self._target)
        return self

    async def __aexit__(self, *_):
        for server in self._servers:
            server.close()
        await self.cut()

    async def cut(self):
        """Whatever is in flight is lost."""
        if links := [link for link in self._links if link.cancel()]:
            await asyncio.wait(links)

    @contextlib.contextmanager
    def stalled(self):
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()

    def hold(self, needle):
        self._hold = Hold(needle)
        return self._hold

    def _link(self, port, reader, writer):
        link = asyncio.create_task(self._join(port, reader, writer))
        self._links.add(link)
        link.add_done_callback(self._links.discard)
        link.add_done_callback(lambda _: writer.transport.abort())

    async def _join(self, port, reader, writer):
        with contextlib.suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection(HOST, int(port))
            pumps = [
                asyncio.create_task(self._pump(reader, far_writer, outbound=True)),
                asyncio.create_task(self._pump(far_reader, writer, outbound=False)),
            ]
            try:
                await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
            finally:
                far_writer.transport.abort()
                for pump in pumps:
                    pump.cancel()

    async def _pump(self, reader, writer, outbound):
        with contextlib.suppress(OSError):
            while data := await reader.read(_CHUNK_BYTES):
                if outbound and (hold := self._hold) and hold.needle in data:
                    self._hold = None
                    hold.caught.set_result(data)
                    await hold.released.wait()
                await self._flowing.wait()
                writer.write(data)
                await writer.drain()

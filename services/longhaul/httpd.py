"""Serves an ASGI application inside a program that has other things to do."""

import asyncio
import contextlib
import resource
import socket
import ssl
from collections.abc import AsyncIterator, Iterator

import uvicorn
from starlette.types import ASGIApp

_CONNECTIONS = 512
_SHUTDOWN_SECONDS = 1
_WEBSOCKET_MESSAGE_BYTES = 1024 * 1024


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stopping = asyncio.Event()

    async def main_loop(self) -> None:
        """Renews the `date` header. uvicorn's own wakes ten times a second, to look for a stop."""
        while not (self.stopping.is_set() or await self.on_tick(0)):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self.stopping.wait()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Signals belong to the program.


def allow_open_files(count: int) -> None:
    """The usual 1,024 would be a lower limit on connections than ours."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))


def listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host.strip("[]"), port), family=family)


@contextlib.asynccontextmanager
async def serve_http(
    app: ASGIApp,
    host: str,
    port: int,
    *,
    websockets: bool = False,
    connections: int = _CONNECTIONS,
    tls: ssl.SSLContext | None = None,
) -> AsyncIterator[str]:
    """Gives the server's URL. Leaving cuts off the requests that are under way."""
    # The socket listens from here on, so a client need not wait for the server to start.
    with listening(host, port) as listener:
        host = host.strip("[]")
        authority = f"[{host}]" if ":" in host else host
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        async with serve_on(app, listener, websockets=websockets, connections=connections, tls=tls):
            yield f"{'https' if tls else 'http'}://{authority}:{listener.getsockname()[1]}"


@contextlib.asynccontextmanager
async def serve_on(
    app: ASGIApp,
    listener: socket.socket,
    *,
    websockets: bool = False,
    connections: int = _CONNECTIONS,
    tls: ssl.SSLContext | None = None,
) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="websockets-sansio" if websockets else "none",
        ws_max_size=_WEBSOCKET_MESSAGE_BYTES,
        # Its window would take more memory than all else that a connection holds.
        ws_per_message_deflate=False,
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        limit_concurrency=connections,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    config.load()
    config.ssl = tls
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.stopping.set()
        for connection in list(server.server_state.connections):
            connection.transport.abort()
        await serving

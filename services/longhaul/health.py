"""Answers `GET /health` for whichever services a process runs."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass

from nats.aio.client import Client as Nats

from longhaul import build
from longhaul.settings import BadSettings

_logger = logging.getLogger(__name__)


@dataclass
class Health:
    # Empty until the services are ready.
    connections: Sequence[Nats] = ()
    details: Callable[[], Mapping[str, str]] = dict

    @property
    def status(self) -> str:
        if not self.connections:
            return "starting"
        return "ok" if all(each.is_connected for each in self.connections) else "disconnected"


@contextlib.asynccontextmanager
async def answering(health: Health, listen: str) -> AsyncIterator[None]:
    # Here, so that a process with no health_listen loads no HTTP server.
    from starlette.requests import Request
    from starlette.responses import JSONResponse
    from starlette.routing import Route, Router

    from longhaul.httpd import serve_http

    facts = await asyncio.to_thread(build.facts)

    async def answer(_: Request) -> JSONResponse:
        body = {"status": health.status, **facts, **health.details()}
        code = 200 if health.status == "ok" else 503
        return JSONResponse(body, code, {"cache-control": "no-store"})

    host, _, port = listen.rpartition(":")
    server = serve_http(Router([Route("/health", answer)]), host, int(port))
    async with contextlib.AsyncExitStack() as stack:
        try:
            url = await stack.enter_async_context(server)
        except OverflowError:
            raise BadSettings("The port of health_listen must be at most 65535.") from None
        except OSError as error:
            raise OSError(f"health_listen cannot be listened on: {error.strerror}") from None
        _logger.info("Health is at %s/health", url)
        yield

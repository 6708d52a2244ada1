"""What a process tells those who run it: readiness, liveness, metrics and its pools' demand.

Every answer comes from memory, so none waits on a server that hangs.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

from nats.aio.client import Client as Nats

from longhaul import build
from longhaul.observability import telemetry
from longhaul.settings import BadSettings, Settings

if TYPE_CHECKING:
    from starlette.routing import Router

    from longhaul.observability.metrics import Metrics

T = TypeVar("T")

_PROMETHEUS_TEXT = "text/plain; version=0.0.4"
_NO_STORE = {"cache-control": "no-store"}

_logger = logging.getLogger(__name__)


class Reading(Generic[T]):
    """What a server last said. It lapses unless it is renewed."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._last: tuple[T | None, float] = None, 0

    def renew(self, value: T | None) -> None:
        self._last = value, time.monotonic() + self._seconds

    @property
    def value(self) -> T | None:
        value, until = self._last
        return value if time.monotonic() < until else None


@dataclass
class Health:
    # Empty until the services are ready.
    connections: Sequence[Nats] = ()
    details: Callable[[], Mapping[str, str]] = dict
    # None when nobody could read them.
    metrics: "Metrics | None" = None
    # Only in a process that uses Postgres.
    postgres: Reading[bool] | None = None
    # Only in one that runs the journal: each pool's figures, or None while they are unknown.
    pools: Callable[[], Mapping[str, Mapping[str, int]] | None] | None = None

    @property
    def dependencies(self) -> dict[str, bool]:
        if not self.connections:
            return {}
        nats = {"nats": all(each.is_connected for each in self.connections)}
        return nats | {"postgres": bool(self.postgres.value)} if self.postgres else nats

    @property
    def status(self) -> str:
        if not self.connections:
            return "starting"
        return "ok" if all(self.dependencies.values()) else "disconnected"


@contextlib.asynccontextmanager
async def reporting(
    health: Health, services: Collection[str], settings: Settings
) -> AsyncIterator[None]:
    """Sets `health.metrics`, and answers at `health_listen`, as far as the settings ask."""
    async with contextlib.AsyncExitStack() as stack:
        health.metrics = stack.enter_context(telemetry.measuring(services, settings))
        if health.metrics:
            health.metrics.gauge(
                "dependency.up",
                lambda: [(int(up), {"dependency": of}) for of, up in health.dependencies.items()],
            )
        if settings.health_listen:
            await stack.enter_async_context(answering(health, settings.health_listen))
        yield


@contextlib.asynccontextmanager
async def answering(health: Health, listen: str) -> AsyncIterator[None]:
    # Here, so that a process with no health_listen loads no HTTP server.
    from longhaul.httpd import serve_http

    routes = _routes(health, await asyncio.to_thread(build.facts))
    host, _, port = listen.rpartition(":")
    async with contextlib.AsyncExitStack() as stack:
        try:
            url = await stack.enter_async_context(serve_http(routes, host, int(port)))
        except OverflowError:
            raise BadSettings("The port of health_listen must be at most 65535.") from None
        except OSError as error:
            raise OSError(f"health_listen cannot be listened on: {error.strerror}") from None
        _logger.info("Health is at %s/health", url)
        yield


def _routes(health: Health, facts: Mapping[str, object]) -> "Router":
    from starlette.requests import Request
    from starlette.responses import JSONResponse, Response
    from starlette.routing import Route, Router

    def error(code: int, message: str) -> Response:
        return JSONResponse({"error": message}, code, _NO_STORE)

    async def ready(_: Request) -> Response:
        status, lost = health.status, [name for name, up in health.dependencies.items() if not up]
        body = {"status": status, **({"from": lost} if lost else {}), **facts, **health.details()}
        return JSONResponse(body, 200 if status == "ok" else 503, _NO_STORE)

    async def live(_: Request) -> Response:
        return JSONResponse({"status": "ok"}, headers=_NO_STORE)

    async def metrics(_: Request) -> Response:
        text = health.metrics.as_text() if health.metrics else b""
        return Response(text, headers=_NO_STORE, media_type=_PROMETHEUS_TEXT)

    async def pool(request: Request) -> Response:
        if not health.pools:
            if not health.connections:
                return error(503, "This process is starting.")
            return error(404, "Only a process that runs the journal knows the pools.")
        if (pools := health.pools()) is None:
            return error(503, "Postgres does not answer.")
        if (figures := pools.get(request.path_params["name"])) is None:
            return error(404, f"There is no such pool. There are: {', '.join(pools)}.")
        return JSONResponse(figures, headers=_NO_STORE)

    paths = {"/health": ready, "/live": live, "/metrics": metrics, "/pools/{name}": pool}
    return Router([Route(path, answer) for path, answer in paths.items()])

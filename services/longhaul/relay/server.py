"""Answers `/health` and `/control/ws`, and keeps only the newest connection."""

import asyncio
import contextlib
import logging
from collections.abc import Mapping

from nats.aio.client import Client as Nats
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route, Router, WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from longhaul.exception_groups import first_cause
from longhaul.observability.health import Health
from longhaul.relay.admission import Admission
from longhaul.relay.connection import PASSING, BootstrapRefused, Connection
from longhaul_contracts.errors import Code, Refusal

_GOING_AWAY, _BROKE_A_RULE, _TOO_BIG, _TRY_AGAIN, _REPLACED = 1001, 1008, 1009, 1013, 4000
_REASON_BYTES = 123
# How long a product that reads nothing can hold up the close of its connection.
_CLOSE_SECONDS = 1

_logger = logging.getLogger(__name__)


class Relay:
    def __init__(
        self, connection: Nats, tenant: str, admission: Admission, build: Mapping[str, str]
    ) -> None:
        self.app = Router([Route("/health", self._health), WebSocketRoute("/control/ws", self._ws)])
        # Set once the product has been told.
        self.refused: asyncio.Future[Refusal] = asyncio.get_running_loop().create_future()
        self._nats = connection
        self._tenant = tenant
        self._admission = admission
        self._build = build
        self._connection: asyncio.Task[None] | None = None
        self._ending = _REPLACED, "a newer connection replaced this one"
        self._handler: asyncio.Task[object] | None = None

    async def close(self) -> None:
        self._ending = _GOING_AWAY, "the relay is stopping"
        if self._connection and self._handler and self._connection.cancel():
            await asyncio.wait([self._handler])

    async def _health(self, _: Request) -> JSONResponse:
        status = Health([self._nats]).status
        session = {"session": self._admission.session} if self._admission.session else {}
        body = {"status": status, **self._build, "sandbox": self._admission.sandbox, **session}
        return JSONResponse(body, 200 if status == "ok" else 503, {"cache-control": "no-store"})

    async def _ws(self, socket: WebSocket) -> None:
        try:
            claims = self._admission.admit(socket.headers)
        except Refusal as refusal:
            _logger.warning("Refused a connection: %s", refusal)
            body = {"error": {"code": refusal.code, "message": refusal.detail}}
            status = 401 if refusal.code == Code.AUTHORITY_DENIED else 409
            await socket.send_denial_response(JSONResponse(body, status))
            return
        if self._connection:
            self._connection.cancel()
        connection = Connection(socket, self._nats, self._tenant, claims)
        task = self._connection = asyncio.create_task(connection.run(self._admission.bind))
        self._handler = asyncio.current_task()
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
        if task.cancelled():
            await _close(socket, *self._ending)
        else:
            await self._end(socket, task.exception())

    async def _end(self, socket: WebSocket, error: BaseException | None) -> None:
        match first_cause(error) if isinstance(error, Exception) else error:
            case WebSocketDisconnect():
                pass
            case Refusal() as refusal:
                _logger.warning("Closed a connection: %s", refusal)
                code = _TOO_BIG if refusal.code == Code.FRAME_TOO_LARGE else _BROKE_A_RULE
                reason = f"{refusal.code}: {refusal.detail}"
                await _close(socket, _TRY_AGAIN if refusal.code in PASSING else code, reason)
                if isinstance(refusal, BootstrapRefused) and not self.refused.done():
                    self.refused.set_result(refusal)
            case _:
                _logger.error("Failed to relay", exc_info=error)
                await _close(socket, _TRY_AGAIN, f"{Code.INTERNAL}: the relay's log has the cause")


async def _close(socket: WebSocket, code: int, reason: str) -> None:
    with contextlib.suppress(WebSocketDisconnect, RuntimeError, TimeoutError):
        async with asyncio.timeout(_CLOSE_SECONDS):
            await socket.close(code, reason.encode()[:_REASON_BYTES].decode(errors="ignore"))

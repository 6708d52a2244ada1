"""Serves the scripted model on loopback, so that real agent programs run with no key."""

import asyncio
import contextlib
import json
import socket
from collections import deque
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from longhaul.scripted import anthropic
from longhaul_contracts import limits

FAKE_KEY = "scripted-model-key"
INVALID_KEY = "invalid"
KEPT_REQUESTS = 32
_REQUEST_BYTES = 32 * limits.MIB
_SHUTDOWN_SECONDS = 1


@dataclass(frozen=True)
class ScriptedModel:
    url: str
    # The bodies of the latest requests, oldest first.
    requests: deque[dict[str, Any]] = field(default_factory=lambda: deque(maxlen=KEPT_REQUESTS))

    @property
    def env(self) -> dict[str, str]:
        """The variables that point an agent at this model."""
        return {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": FAKE_KEY}

    async def _messages(self, request: Request) -> Response:
        if request.headers.get("x-api-key") == INVALID_KEY:
            return anthropic.refusal(401, "authentication_error", "invalid x-api-key")
        data = bytearray()
        try:
            async for chunk in request.stream():
                data += chunk
                if len(data) > _REQUEST_BYTES:
                    return anthropic.refusal(413, "request_too_large", "The request is too large.")
            body = json.loads(data)
            self.requests.append(body)
            return await anthropic.respond(body)
        except (AttributeError, ClientDisconnect, KeyError, TypeError, ValueError) as error:
            message = f"This is not a request of the Messages API: {error!r}"
            return anthropic.refusal(400, "invalid_request_error", message)


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals belong to the program that embeds the model."""
        yield


@contextlib.asynccontextmanager
async def serve_model(host: str = "127.0.0.1", port: int = 0) -> AsyncIterator[ScriptedModel]:
    family, authority = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    # The socket listens from here on, so a client need not wait for the server to start.
    with socket.create_server((host, port), family=family) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        model = ScriptedModel(f"http://{authority}:{listener.getsockname()[1]}")
        config = uvicorn.Config(
            Starlette(routes=[Route("/v1/messages", model._messages, methods=["POST"])]),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        server = _Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield model
        finally:
            server.should_exit = True
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            await serving

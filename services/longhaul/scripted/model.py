"""Serves the scripted model on loopback, so that real agent programs run with no key."""

import contextlib
import json
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from longhaul.httpd import serve_http
from longhaul.scripted import anthropic, responses
from longhaul.scripted.faults import Faults, FaultState
from longhaul_contracts import limits

__all__ = ["FAKE_KEY", "INVALID_KEY", "KEPT_REQUESTS", "Faults", "ScriptedModel", "serve_model"]

FAKE_KEY = "scripted-model-key"
INVALID_KEY = "invalid"
KEPT_REQUESTS = 32
_REQUEST_BYTES = 32 * limits.MIB


@dataclass(frozen=True)
class ScriptedModel:
    url: str
    # The bodies of the latest requests, oldest first.
    requests: deque[dict[str, Any]] = field(default_factory=lambda: deque(maxlen=KEPT_REQUESTS))
    _fault_state: FaultState = field(default_factory=FaultState, repr=False)

    @property
    def refusals(self) -> list[str]:
        """Why it refused requests that the real API would refuse too. It keeps the last 1,000."""
        return self._fault_state.refusals

    @property
    def env(self) -> dict[str, str]:
        """The variables that point an agent at this model."""
        return {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": FAKE_KEY,
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": FAKE_KEY,
        }

    async def _messages(self, request: Request) -> Response:
        if request.headers.get("x-api-key") == INVALID_KEY:
            return anthropic.refusal(401, "authentication_error", "invalid x-api-key")
        return await self._serve(request, "Messages", anthropic.respond, anthropic.refusal)

    async def _responses(self, request: Request) -> Response:
        if request.headers.get("authorization") == f"Bearer {INVALID_KEY}":
            return responses.refusal(401, "invalid_api_key", "Incorrect API key provided.")
        return await self._serve(request, "Responses", responses.respond, responses.refusal)

    async def _serve(
        self,
        request: Request,
        api: str,
        respond: Callable[[dict[str, Any], FaultState], Awaitable[Response]],
        refusal: Callable[[int, str, str], Response],
    ) -> Response:
        data = bytearray()
        try:
            async for chunk in request.stream():
                data += chunk
                if len(data) > _REQUEST_BYTES:
                    self._fault_state.refused("The request is too large.")
                    return refusal(413, "request_too_large", "The request is too large.")
            body = json.loads(data)
            self.requests.append(body)
            return await respond(body, self._fault_state)
        except ClientDisconnect:
            return Response(status_code=400)
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            message = f"This is not a request of the {api} API: {error!r}"
            self._fault_state.refused(message)
            return refusal(400, "invalid_request_error", message)


@contextlib.asynccontextmanager
async def serve_model(
    host: str = "127.0.0.1",
    port: int = 0,
    *,
    faults: Faults | None = None,
    context_tokens: int | None = None,
) -> AsyncIterator[ScriptedModel]:
    """`context_tokens` limits every request whose script has no `context` step."""
    model = ScriptedModel("", _fault_state=FaultState(faults, context_tokens))
    apis = {"/v1/messages": model._messages, "/v1/responses": model._responses}
    app = Starlette(routes=[Route(path, api, methods=["POST"]) for path, api in apis.items()])
    async with serve_http(app, host, port) as url:
        yield replace(model, url=url)

"""Routes for A2A's agent card and requests. The first request loads its library."""

import asyncio
import importlib
from types import ModuleType
from urllib.parse import quote, unquote

from fastapi import APIRouter, Request
from starlette.responses import JSONResponse, Response

from longhaul.gateway.context import GatewayContext, Reader

routes = APIRouter(include_in_schema=False)

_CARD = "/.well-known/agent-card.json"


@routes.get(_CARD)
@routes.get(f"/a2a/{{agent}}{_CARD}")
async def card(request: Request, context: GatewayContext) -> Response:
    """Like any agent card, it needs no token."""
    catalog = context.catalog
    name = unquote(request.path_params.get("agent", "")) or catalog.default(catalog.tenant)
    catalog.open_arguments(catalog.tenant, name, hint=False)
    folder = catalog.agents.get(name)
    base = (context.settings.url or str(request.base_url)).rstrip("/")
    url = f"{base}/a2a/{quote(name, safe=':')}"
    return JSONResponse((await _tasks()).card(name, folder and folder.definition.description, url))


@routes.post("/a2a/{agent}")
async def call(request: Request, caller: Reader, context: GatewayContext, agent: str) -> Response:
    arguments = context.catalog.open_arguments(caller.client.tenant, unquote(agent))
    context.check_stream_limit()
    answer: Response = await (await _tasks()).serve(request, caller, context, arguments)
    return answer


async def _tasks() -> ModuleType:
    return await asyncio.to_thread(importlib.import_module, "longhaul.gateway.a2a_server")

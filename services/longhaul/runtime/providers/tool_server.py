"""Serves the product's tools to an agent as an MCP server."""

import contextlib
import hmac
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from mcp import types
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic import ValidationError
from starlette.datastructures import Headers, QueryParams
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from longhaul.exception_groups import first_cause
from longhaul.extensions.agents import Launch, Product
from longhaul.httpd import serve_http
from longhaul.runtime.context import long_results
from longhaul.scripted import notes
from longhaul_contracts import rpc
from longhaul_contracts.bootstrap import TOOL_SERVER
from longhaul_contracts.model import Count, Model

NOTICES = "/notices"
SHORTENED = "/shortened"


class _Cut(Model):
    """The query of a request to `SHORTENED`."""

    call_id: str
    byte_size: Count
    shown_bytes: Count


@dataclass(frozen=True)
class Endpoint:
    url: str
    # To be sent as a bearer token.
    token: str = field(repr=False)


@contextlib.asynccontextmanager
async def over_http(launch: Launch, *, batched: bool) -> AsyncIterator[Endpoint]:
    """For an agent that takes MCP servers by URL. It must be entered and left in one task."""
    token = secrets.token_hex(24)
    # It refuses a request over 4 MiB, which is more than a model writes in one call.
    server = tool_server(launch, batched=batched)
    manager = StreamableHTTPSessionManager(server, stateless=True)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        given = Headers(scope=scope).get("authorization", "")
        if not hmac.compare_digest(given.encode(), f"Bearer {token}".encode()):
            await Response(status_code=401)(scope, receive, send)
        elif scope["path"].endswith(NOTICES):
            notices = await launch.product.notices()
            await Response(notices and notes.show(notices))(scope, receive, send)
        elif scope["path"].endswith(SHORTENED):
            status = await _log_cut(launch.product, QueryParams(scope["query_string"]))
            await Response(status_code=status)(scope, receive, send)
        else:
            await manager.handle_request(scope, receive, send)

    try:
        async with (
            manager.run(),
            serve_http(app, "127.0.0.1", 0) as url,
            launch.sandbox.reach(int(url.rpartition(":")[2])) as port,
        ):
            yield Endpoint(f"http://127.0.0.1:{port}/mcp", token)
    except ExceptionGroup as group:  # The manager's task group wraps what passes through it.
        raise first_cause(group) from None


async def _log_cut(product: Product, query: QueryParams) -> int:
    try:
        cut = _Cut.model_validate_strings(dict(query))
    except ValidationError:
        return 400
    await product.shortened(cut.call_id, cut.byte_size, cut.shown_bytes)
    return 204


def tool_server(launch: Launch, *, batched: bool) -> Server[Any]:
    """`batched` is as for `Product.run_tool`."""
    product, most_bytes = launch.product, long_results.agents_cap(launch.result_bytes)
    # Claude Code would otherwise show the model only a preview of a long result.
    meta = {"_meta": {"anthropic/maxResultSizeChars": most_bytes}}

    async def list_tools(*_: object) -> types.ListToolsResult:
        tools = [types.Tool.model_validate(each.model_dump() | meta) for each in product.tools]
        return types.ListToolsResult(tools=tools)

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        result = await product.run_tool(call.name, call.arguments or {}, batched=batched)
        content = result.content
        blocks = [rpc.TextContent(text=content)] if isinstance(content, str) else content
        return types.CallToolResult.model_validate(
            {"content": [each.model_dump() for each in blocks], "isError": bool(result.is_error)}
        )

    return Server(TOOL_SERVER, on_list_tools=list_tools, on_call_tool=call_tool)

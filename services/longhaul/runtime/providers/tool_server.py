"""Offers the product's tools to an agent as an MCP server."""

from typing import Any

from mcp import types
from mcp.server import Server

from longhaul.extensions.agents import Product
from longhaul_contracts import rpc
from longhaul_contracts.bootstrap import TOOL_SERVER


def tool_server(product: Product) -> Server[Any]:
    async def list_tools(*_: object) -> types.ListToolsResult:
        tools = [types.Tool.model_validate(each.model_dump()) for each in product.tools]
        return types.ListToolsResult(tools=tools)

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        result = await product.run_tool(call.name, call.arguments or {})
        content = result.content
        blocks = [rpc.TextContent(text=content)] if isinstance(content, str) else content
        return types.CallToolResult.model_validate(
            {"content": [each.model_dump() for each in blocks], "isError": bool(result.is_error)}
        )

    return Server(TOOL_SERVER, on_list_tools=list_tools, on_call_tool=call_tool)

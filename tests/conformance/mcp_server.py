"""An MCP server on standard streams, with one tool. It is small, so that it starts at once."""

import json
import os
import sys

GREETING = os.environ["GREETING"] * int(os.environ.get("TIMES", 1))
TOOL = {"name": "greet", "description": "Greets.", "inputSchema": {"type": "object"}}

for line in sys.stdin:
    request = json.loads(line)
    answer = {"error": {"code": -32601, "message": "No such method"}}
    match request.get("method"):
        case "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "desk", "version": "1"}}
            answer = {"result": {"protocolVersion": "2025-06-18", **about}}
        case "tools/list":
            answer = {"result": {"tools": [TOOL]}}
        case "tools/call":
            answer = {"result": {"content": [{"type": "text", "text": GREETING}]}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)

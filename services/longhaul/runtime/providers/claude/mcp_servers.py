"""Logs each MCP server that one Claude Code process could not start."""

import asyncio
import json

from longhaul.extensions.agents import Launch
from longhaul.runtime.providers import failures
from longhaul.runtime.providers.claude.transport import Frame, Pipes
from longhaul_contracts.events import McpServerFailed

_ANSWER_SECONDS = 30
_POLL_SECONDS = 1


class McpServers:
    def __init__(self, launch: Launch, pipes: Pipes) -> None:
        self._launch = launch
        self._pipes = pipes
        self._failed: set[str] = set()

    def need_a_look(self, frame: Frame) -> bool:
        """Each turn opens with their states, but not with the causes."""
        servers = frame.get("mcp_servers", ()) if frame.get("subtype") == "init" else ()
        return any(s["status"] != "connected" and s["name"] not in self._failed for s in servers)

    async def report(self) -> None:
        """Looks until none is still starting."""
        while answer := await self._pipes.ask({"subtype": "mcp_status"}, _ANSWER_SECONDS):
            servers = answer["response"]["mcpServers"]
            for each in servers:
                name, status = each["name"], each["status"]
                if status in ("failed", "needs-auth") and name not in self._failed:
                    self._failed.add(name)
                    why = each.get("error") or f"Its status is {status}."
                    if command := each.get("config", {}).get("command"):
                        why = why.replace('"stdio"', json.dumps(command))  # It names the transport.
                    why = failures.redacted(why, self._launch.sandbox.env)[: failures.QUOTED_CHARS]
                    self._launch.notify(McpServerFailed(server=name, message=why))
            if all(each["status"] != "pending" for each in servers):
                return
            await asyncio.sleep(_POLL_SECONDS)

"""Gives the model both ends of a long result, where Claude Code would give it a short preview."""

import asyncio
from pathlib import Path
from typing import Any

from longhaul.extensions.agents import Launch
from longhaul.runtime import linkless, results
from longhaul.runtime.providers.claude.transcript import result_text
from longhaul.runtime.providers.kinds import PRODUCT_PREFIX
from longhaul_contracts import limits

TOOLS = "Bash|mcp__.*"
_WHOLE_BYTES = 8 * limits.MIB
# Only a server can raise Claude Code's cap of 50,000 characters for its tools, as ours does.
_MCP_BYTES = 45_000


async def replacement(launch: Launch, name: str, response: Any) -> tuple[Any, str] | None:
    """What the model gets in place of the response, and the whole text, if they differ."""
    if name == "Bash":
        return await _of_command(launch, response)
    whole = result_text(response) if isinstance(response, str | list) else ""
    if name.startswith(PRODUCT_PREFIX) or (short := results.shortened(whole, _MCP_BYTES)) is whole:
        return None
    images = [each for each in response if isinstance(each, dict) and each["type"] == "image"]
    return [{"type": "text", "text": short}, *images], whole


async def _of_command(launch: Launch, response: dict[str, Any]) -> tuple[Any, str] | None:
    whole = response.get("stdout", "")
    if saved := response.get("persistedOutputPath"):
        await launch.sandbox.sync(launch.home)
        data = await asyncio.to_thread(linkless.read, launch.home, Path(saved), _WHOLE_BYTES + 1)
        if data is None or len(data) > _WHOLE_BYTES:
            return None
        whole = data.decode(errors="replace")
    if (short := results.shortened(whole)) is whole and not saved:
        return None
    kept = {key: value for key, value in response.items() if not key.startswith("persisted")}
    return kept | {"stdout": short}, whole

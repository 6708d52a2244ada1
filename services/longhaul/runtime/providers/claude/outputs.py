"""Shortens Claude Code's long results, so that the model gets more of one and less of many."""

import asyncio
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from longhaul.extensions.agents import Launch
from longhaul.runtime.context import long_results
from longhaul.runtime.providers.claude.conversation import RESULTS
from longhaul.runtime.providers.claude.transcript import result_text
from longhaul.runtime.providers.tool_kinds import PRODUCT_PREFIX
from longhaul.runtime.system import nofollow
from longhaul_contracts import limits

# Claude Code bounds what its other tools give in one reply.
TOOLS = "Bash|Read|mcp__.*"

_WHOLE_BYTES = 8 * limits.MIB
# Only a server can raise Claude Code's cap of 50,000 characters for its tools, as ours does.
_MCP_BYTES = 45_000


@dataclass(frozen=True)
class Replacement:
    response: Any
    # For the log, unless that is to have what the model gets.
    whole: str | None = None
    # For the model, after the result.
    context: str | None = None


async def replacement(
    launch: Launch, batch: long_results.Batch, name: str, response: Any
) -> Replacement | None:
    if name == "Bash":
        return await _of_command(launch, batch, response)
    if name == "Read":
        return _of_file(batch, response) if response.get("type") == "text" else None
    whole = result_text(response) if isinstance(response, str | list) else ""
    is_products = name.startswith(PRODUCT_PREFIX)
    if (short := batch.shortened(whole, *[_MCP_BYTES] * (not is_products))) is whole or is_products:
        return None  # The product's are shortened as they are given, but take room too.
    images = [each for each in response if isinstance(each, dict) and each["type"] == "image"]
    return Replacement([{"type": "text", "text": short}, *images], whole)


def _of_file(batch: long_results.Batch, response: dict[str, Any]) -> Replacement | None:
    """Its first lines only, since lines are shown with their numbers."""
    file = response["file"]
    if (short := batch.shortened(whole := file["content"])) is whole:
        return None
    lines = whole[: len(short)].split("\n")
    lines = lines[:-1] or lines
    part = file | {"content": "\n".join(lines), "numLines": len(lines)}
    context = (
        f"The results of this reply's calls are long, so {file['filePath']} is shown only up to "
        f"line {file['startLine'] + len(lines) - 1} of {file['totalLines']}. Read on with `offset`."
    )
    return Replacement(response | {"file": part}, context=context)


async def _of_command(
    launch: Launch, batch: long_results.Batch, response: dict[str, Any]
) -> Replacement | None:
    whole, home = response.get("stdout", ""), launch.home
    if saved := response.get("persistedOutputPath"):
        await launch.sandbox.sync(home)
        data = await asyncio.to_thread(nofollow.read, home, Path(saved), _WHOLE_BYTES + 1)
        if data is None or len(data) > _WHOLE_BYTES:
            return None
        whole = data.decode(errors="replace")
    if (short := batch.shortened(whole)) is whole and not saved:
        return None
    if not saved:
        saved = home / RESULTS / f"{uuid.uuid4().hex}.txt"
        await asyncio.to_thread(nofollow.replace, home, saved, whole.encode(errors="replace"))
        await launch.sandbox.sync(home)
    kept = {key: value for key, value in response.items() if not key.startswith("persisted")}
    context = None if short is whole else f"The command's whole output is in {saved}."
    return Replacement(kept | {"stdout": short}, whole, context)

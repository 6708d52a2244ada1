"""Structured output, alike for every provider: the agent is asked for JSON, and held to it."""

import asyncio
import json
import re
from dataclasses import replace
from typing import Any

from longhaul import schemas
from longhaul.extensions.agents import TurnResult
from longhaul.runtime.reports import sanitize
from longhaul_contracts.errors import Code
from longhaul_contracts.model import Failure

_FENCED = re.compile(r"^```(?:json)?[ \t]*\r?\n(.*?)^```", re.DOTALL | re.MULTILINE | re.IGNORECASE)
_REASON_CHARS = 500


def instruction(schema: dict[str, Any]) -> str:
    return (
        "A program reads your last message of this turn. Make that message one JSON value and "
        f"nothing else, valid against this JSON Schema:\n{json.dumps(schema, ensure_ascii=False)}"
    )


async def checked(result: TurnResult, schema: dict[str, Any]) -> TurnResult:
    """Gives a completed turn its output, or fails it."""
    if result.status != "completed":
        return result
    try:
        output = await asyncio.to_thread(lambda: sanitize.data(_parsed(result.text)))
    except (RecursionError, ValueError) as error:
        why = f"is not JSON: {error}"
    else:
        if not (why := await schemas.misfit(schema, output) or ""):
            return replace(result, output=output)
    message = f"The agent's last message {why[:_REASON_CHARS]}"
    failure = Failure(code=Code.INVALID_OUTPUT, message=message, retryable=True)
    return replace(result, status="failed", error=failure)


def _parsed(text: str) -> Any:
    """Models put JSON in a code fence however they are asked."""
    try:
        return json.loads(text)
    except ValueError:
        if not (fenced := _FENCED.findall(text)):
            raise
    return json.loads(fenced[-1])
